"""Matmuls with dense or quantized weights. A matmul dequantizes no more than one bounded slice at a time."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.hardware import CPU, upload
from ..devices.host_memory import empty_for
from ..weights import quants
from ..weights.formats import QuantizedWeight, Weight
from ..weights.int8 import Int8Weight, PackedInt8Weight, SwappedInt8Weight
from . import int8
from .convolution import conv
from .dispatch import has_kernel, replaceable

# Values in one slice. On a CPU a slice should stay in the cache; on a GPU it should be worth a launch.
_CPU_SLICE = 2**20
_GPU_SLICE = 2**24
_FEW_TOKENS = 128
_SHORT_PROMPT = 32
_CONVOLVES_FASTER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@replaceable
def linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, for a weight in any format."""
    data = upload(weight.data, x.device)
    bias = None if bias is None else bias.to(x.dtype)
    if isinstance(weight, Int8Weight):
        return int8.linear(x, weight, bias)
    if isinstance(weight, SwappedInt8Weight):
        return int8.swapped_linear(x, weight, bias)
    if isinstance(weight, PackedInt8Weight):
        return packed_linear(x, data, bias)
    if isinstance(weight, QuantizedWeight):
        if x.is_cpu and x.dtype == torch.bfloat16 and x.numel() <= _SHORT_PROMPT * x.shape[-1]:
            # Blocks decode to float32, and rounding them would cost more than so small a matmul saves.
            return linear(x.float(), weight, bias).bfloat16()
        return _by_slices(x, data, bias, lambda rows: dequantize(rows, weight.quant, x.shape[-1], x.dtype))
    return _matmul(x, data, bias) if data.dtype == x.dtype else _by_slices(x, data, bias, lambda rows: rows.to(x.dtype))


@has_kernel
def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The kernel rounds `x` too."""
    return _by_slices(x, weight, bias, lambda rows: PackedInt8Weight(rows, (len(rows), x.shape[-1])).dense().to(x))


@has_kernel
def dequantize(weight: Tensor, quant: str, columns: int, dtype: torch.dtype) -> Tensor:
    """Return the first `columns` values of each quantized row; K-quants can have zeros after them."""
    return quants.decode(weight, quant)[:, :columns].to(dtype)


def dense(weight: Weight, columns: int, dtype: torch.dtype) -> Tensor:
    if isinstance(weight, QuantizedWeight):
        return dequantize(weight.data, weight.quant, columns, dtype).contiguous()
    return weight.dense().to(dtype)


def to_int8(weight: Weight, columns: int, is_swapped: bool = False, device: torch.device = CPU) -> Weight:
    """Round a matrix on a device, into that device's form. The result is on the host, as every weight is at first."""
    if device.type == "cpu":
        return int8.round_weight(
            lambda rows: dense(weight.rows(rows), columns, torch.float32), weight.shape[0], columns, is_swapped
        )
    values = dense(weight.with_data(upload(weight.data, device)), columns, torch.float32)
    return PackedInt8Weight(int8.pack_rows(values).cpu(), (len(values), columns))


@has_kernel
def gated_gelu(x: Tensor) -> Tensor:
    """Return GELU of the first half of a matmul's outputs, times the second. `x` is (batch, tokens, outputs)."""
    gate, value = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh").mul_(value)


def _matmul(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # oneDNN's convolutions use AVX-512 on every processor that has it; MKL's matmuls are half as fast on AMD's.
    if x.is_cpu and _CONVOLVES_FASTER and x.dtype == torch.float32 and x.numel() > _FEW_TOKENS * x.shape[-1]:
        return conv(x.reshape(1, -1, 1, x.shape[-1]), weight[..., None, None], bias).view(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


def _by_slices(x: Tensor, weight: Tensor, bias: Tensor | None, decode: Callable[[Tensor], Tensor]) -> Tensor:
    columns = x.shape[-1]
    # With many tokens the matmul outweighs the dequantizing, and wants larger slices.
    cpu_budget = _CPU_SLICE if x.numel() <= _FEW_TOKENS * columns else 4 * _CPU_SLICE
    rows = max(64, (cpu_budget if x.is_cpu else _GPU_SLICE) // columns // 64 * 64)
    if rows >= len(weight):
        return _matmul(x, decode(weight), bias)
    # Filled as it goes: on a CPU, a list of small results between the freed slices would keep those from being reused.
    result = empty_for(x, (*x.shape[:-1], len(weight)))
    for start in range(0, len(weight), rows):
        outputs = slice(start, start + rows)
        result[..., outputs] = _matmul(x, decode(weight[outputs]), None if bias is None else bias[outputs])
    return result
