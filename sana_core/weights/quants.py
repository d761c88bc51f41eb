"""GGUF's block formats, decoded in plain PyTorch on whichever device holds the bytes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

_EVERY_BYTE = 0x0101010101010101


def block_layout(quant: str) -> tuple[int, int]:
    """Return the values and the bytes in one block."""
    import gguf

    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[quant]]


def padded(shape: tuple[int, ...], quant: str) -> tuple[int, ...]:
    """Return the shape with its rows filled up to whole blocks."""
    block = block_layout(quant)[0]
    return (*shape[:-1], -(-shape[-1] // block) * block)


@functools.cache
def is_decodable(quant: str) -> bool:
    # GGUF also has integer types, and block types that only llama.cpp's own arithmetic uses.
    try:
        decode(torch.zeros(1, block_layout(quant)[1], dtype=torch.uint8), quant)
    except NotImplementedError:
        return False
    return True


def decode(rows: Tensor, quant: str) -> Tensor:
    """Turn rows of quantized bytes into rows of float32."""
    if quant not in DECODERS:
        import gguf

        return torch.from_numpy(gguf.dequantize(rows.cpu().numpy(), gguf.GGMLQuantizationType[quant])).to(rows.device)
    blocks = rows.reshape(-1, block_layout(quant)[1])
    return DECODERS[quant](blocks).reshape(*rows.shape[:-1], -1)


def _half(blocks: Tensor, offset: int) -> Tensor:
    return blocks[:, offset : offset + 2].view(torch.float16).float()


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Split bytes into fields of `bits`. Each `run` of bytes gives all its lowest fields, then the next, and so on."""
    if data.is_cpu and run % 8 == 0:  # A CPU shifts one element at a time, so let each be eight bytes.
        words = data.clone(memory_format=torch.contiguous_format).view(torch.int64).unflatten(1, (-1, 1, run // 8))
        fields = torch.cat([words, *(words >> shift for shift in range(bits, 8, bits))], 2)
        return fields.bitwise_and_((2**bits - 1) * _EVERY_BYTE).flatten(1).view(torch.uint8)
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=data.device)[:, None]
    return (data.unflatten(1, (-1, 1, run)) >> shifts).bitwise_and_(2**bits - 1).flatten(1)


def _q8_0(blocks: Tensor) -> Tensor:
    return blocks[:, 2:].view(torch.int8).float().mul_(_half(blocks, 0))


def _of_32(blocks: Tensor, bits: int, has_minimum: bool) -> Tensor:
    """Decode Q4_0, Q4_1, Q5_0 or Q5_1: a scale, perhaps a minimum, perhaps the fifth bits, then the low four."""
    levels = _fields(blocks[:, -16:], 4, 16)
    if bits == 5:
        levels |= _fields(blocks[:, -20:-16], 1, 1) << 4
    if has_minimum:
        return levels.float().mul_(_half(blocks, 0)).add_(_half(blocks, 2))
    return levels.float().sub_(2 ** (bits - 1)).mul_(_half(blocks, 0))


def _q2_k(blocks: Tensor) -> Tensor:
    scales = (blocks[:, :16] & 15) * _half(blocks, 80)
    minimums = (blocks[:, :16] >> 4) * _half(blocks, 82)
    levels = _fields(blocks[:, 16:80], 2, 32)
    return levels.unflatten(1, (16, 16)).float().mul_(scales[..., None]).sub_(minimums[..., None])


def _q3_k(blocks: Tensor) -> Tensor:
    levels = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    steps = _fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4
    scales = steps.float().sub_(32).mul_(_half(blocks, 108))
    return levels.unflatten(1, (16, 16)).float().sub_(4).mul_(scales[..., None])


@functools.cache
def _uneven_levels(device: torch.device) -> Tensor:
    """Return IQ4's levels. A graph cannot record their copy to a device, so the run before a recording makes it."""
    from gguf.quants import IQ4_NL

    return torch.tensor(IQ4_NL.kvalues, dtype=torch.float32, device=device)


def _uneven(data: Tensor) -> Tensor:
    indices = _fields(data, 4, 16)
    return _uneven_levels(data.device).index_select(0, indices.flatten().int()).view(indices.shape)


def _iq4_nl(blocks: Tensor) -> Tensor:
    return _uneven(blocks[:, 2:]).mul_(_half(blocks, 0))


def _iq4_xs(blocks: Tensor) -> Tensor:
    steps = _fields(blocks[:, 4:8], 4, 1) | _fields(blocks[:, 2:4], 2, 1) << 4
    scales = steps.float().sub_(32).mul_(_half(blocks, 0))
    return _uneven(blocks[:, 8:]).unflatten(1, (8, 32)).mul_(scales[..., None])


def _scaled_with_minimum(blocks: Tensor, levels: Tensor) -> Tensor:
    """Scale the levels of Q4_K or Q5_K, which keep eight 6-bit scales and eight 6-bit minimums in twelve bytes."""
    first, second, shared = blocks[:, 4:16].chunk(3, 1)
    scales = torch.cat([first & 63, (shared & 15) | (first >> 6 << 4)], 1) * _half(blocks, 0)
    minimums = torch.cat([second & 63, (shared >> 4) | (second >> 6 << 4)], 1) * _half(blocks, 2)
    return levels.unflatten(1, (8, 32)).float().mul_(scales[..., None]).sub_(minimums[..., None])


def _q4_k(blocks: Tensor) -> Tensor:
    return _scaled_with_minimum(blocks, _fields(blocks[:, 16:], 4, 32))


def _q5_k(blocks: Tensor) -> Tensor:
    return _scaled_with_minimum(blocks, _fields(blocks[:, 48:], 4, 32) | _fields(blocks[:, 16:48], 1, 32) << 4)


def _q6_k(blocks: Tensor) -> Tensor:
    levels = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    scales = blocks[:, 192:208].view(torch.int8) * _half(blocks, 208)
    return levels.unflatten(1, (16, 16)).float().sub_(32).mul_(scales[..., None])


DECODERS: dict[str, Callable[[Tensor], Tensor]] = {
    "Q8_0": _q8_0,
    "Q5_0": functools.partial(_of_32, bits=5, has_minimum=False),
    "Q4_0": functools.partial(_of_32, bits=4, has_minimum=False),
    "Q6_K": _q6_k,
    "Q5_K": _q5_k,
    "Q4_K": _q4_k,
    "Q5_1": functools.partial(_of_32, bits=5, has_minimum=True),
    "Q4_1": functools.partial(_of_32, bits=4, has_minimum=True),
    "Q3_K": _q3_k,
    "Q2_K": _q2_k,
    "IQ4_NL": _iq4_nl,
    "IQ4_XS": _iq4_xs,
}
