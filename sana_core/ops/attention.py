"""Attention. Queries, keys and values are (batch, tokens, heads, head size)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.host_memory import cached_slices, empty_for
from ..devices.precision import at_least_float32
from .dispatch import has_kernel
from .norms import rms_norm

LINEAR_EPS = 1e-15
QUERY_NORM_EPS = 1e-5
NAG_TAU = 2.5  # how many times longer than the prompt's own a guided token may grow
NAG_ALPHA = 0.5  # its share in the result


@has_kernel
def attention_sums(key: Tensor, value: Tensor) -> Tensor:
    """Sum all tokens into (batch, splits, heads, size, size + 1). The splits are still to be added up.

    The last column holds the sums of the keys alone. They are in float32, since these sums overflow float16.
    """
    kind = at_least_float32(key.dtype)
    tokens = key.shape[1]
    # One matmul for each head would leave most of a GPU idle.
    splits = math.gcd(tokens, 1 << (tokens // 256).bit_length()) if key.is_cuda else 1
    key, value = (x.unflatten(1, (splits, -1)).transpose(2, 3) for x in (key, value))
    key = key.to(kind, memory_format=torch.contiguous_format, copy=True).relu_()
    value = value.to(kind, memory_format=torch.contiguous_format)
    return torch.cat([key.mT @ value, key.sum(3)[..., None]], -1)


@has_kernel
def attention_apply(query: Tensor, sums: Tensor, norm_weight: Tensor | None = None) -> Tensor:
    """Return linear attention as (batch, tokens, channels). `norm_weight` first norms the query across heads."""
    if len(slices := cached_slices(query, query.shape[1])) == 1:
        return _applied(query, sums, norm_weight)
    result = empty_for(query, (*query.shape[:2], query.shape[2] * query.shape[3]))
    for tokens in slices:
        result[:, tokens] = _applied(query[:, tokens], sums, norm_weight)
    return result


def _applied(query: Tensor, sums: Tensor, norm_weight: Tensor | None) -> Tensor:
    kind = query.dtype
    if norm_weight is not None:
        query = rms_norm(query.flatten(2), norm_weight, QUERY_NORM_EPS).view(query.shape)
    query = query.transpose(1, 2).to(sums.dtype, memory_format=torch.contiguous_format, copy=True).relu_()
    mixed = query @ sums.sum(1)
    result = (mixed[..., :-1] / (mixed[..., -1:] + LINEAR_EPS)).transpose(1, 2)
    return result.to(kind, memory_format=torch.contiguous_format).flatten(2)


@has_kernel
def cross_attention(query: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
    """Return softmax attention to the first `lengths` keys of each picture, as (batch, tokens, channels)."""
    visible = torch.arange(key.shape[1], device=key.device) < lengths[:, None, None, None]
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, attn_mask=visible).transpose(1, 2).flatten(2)


def guide_attention(towards: Tensor, away: Tensor, scale: Tensor) -> Tensor:
    """Apply Normalized Attention Guidance (Chen et al., arXiv 2505.21179), with a `scale` for each picture.

    `towards` and `away` are what the same queries got from the prompt and from the negative one.
    """
    positive = towards.to(scale.dtype)
    guided = torch.lerp(away.to(scale.dtype), positive, scale[:, None, None])
    longest = NAG_TAU * positive.abs().sum(-1, keepdim=True)
    length = guided.abs().sum(-1, keepdim=True)
    guided = torch.where(length > longest, guided * (longest / length), guided)
    return torch.lerp(positive, guided, NAG_ALPHA).to(towards.dtype)


@has_kernel
def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary positions. `cos` and `sin` are (tokens, 1, head size), and the first half of `sin` is negated."""
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin).to(x.dtype)


@has_kernel
def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, kv_cache: Tensor, scale: float, cap: float, visible: Tensor | None = None
) -> Tensor:
    """Return Gemma's soft-capped attention as (batch, tokens, channels). Query heads share key heads evenly.

    `kv_cache` is (keys and values, tokens, heads, size): earlier tokens that the whole batch has in common.
    `visible` is (batch, tokens), and 0 for a token that none may attend to.
    """
    batch, tokens, key_heads, _ = key.shape
    key, value = (
        torch.cat([old.expand(batch, -1, -1, -1), new], 1).transpose(1, 2)[:, :, None]
        for old, new in ((kv_cache[0], key), (kv_cache[1], value))
    )
    query = query.transpose(1, 2).unflatten(1, (key_heads, -1))
    scores = (query * scale @ key.mT).to(at_least_float32(query.dtype)).div_(cap).tanh_().mul_(cap)
    positions = torch.arange(key.shape[3], device=key.device)
    scores.masked_fill_(positions > positions[-tokens:, None], -torch.inf)
    if visible is not None:
        scores[..., -tokens:].masked_fill_(visible[:, None, None, None] == 0, -torch.inf)
    return (scores.softmax(-1).to(value.dtype) @ value).flatten(1, 2).transpose(1, 2).flatten(2)
