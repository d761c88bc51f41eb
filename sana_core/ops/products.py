"""Matrix products with dense or packed weights. A packed matrix is never unpacked beyond one bounded slice."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..weights import packed
from .dispatch import has_kernel

# Values in one slice. On a CPU a slice should stay in the cache; on a GPU it should be worth a launch.
_CPU_SLICE = 2**19
_GPU_SLICE = 2**24


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, quant: str | None = None) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    if quant is not None:
        return packed_linear(x, weight, bias, quant)
    if weight.dtype == x.dtype:
        return F.linear(x, weight, bias)
    return _by_slices(x, weight, bias, None)


@has_kernel
def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None, quant: str) -> Tensor:
    return _by_slices(x, weight, bias, quant)


@has_kernel
def unpack(weight: Tensor, quant: str, columns: int, dtype: torch.dtype) -> Tensor:
    """The first `columns` values of each packed row; K-quants can have zeros after them."""
    return packed.decode(weight, quant)[:, :columns].to(dtype)


def _by_slices(x: Tensor, weight: Tensor, bias: Tensor | None, quant: str | None) -> Tensor:
    columns = x.shape[-1]
    tokens = x.numel() // columns
    # With many tokens the product outweighs the unpacking, and wants larger slices.
    budget = _CPU_SLICE if x.device.type == "cpu" and tokens <= 128 else _GPU_SLICE
    rows = max(64, budget // columns // 64 * 64)
    results = []
    for start in range(0, len(weight), rows):
        piece = weight[start : start + rows]
        dense = unpack(piece, quant, columns, x.dtype) if quant else piece.to(x.dtype)
        results.append(F.linear(x, dense, None if bias is None else bias[start : start + rows]))
    return results[0] if len(results) == 1 else torch.cat(results, -1)
