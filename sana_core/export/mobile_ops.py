"""Forms of single operations that convert to MNN and hold up in float16."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.attention import QUERY_NORM_EPS
from ..weights.formats import Weight

MASKED = -10000.0  # added to the score of a hidden token
_SPLIT_TOKENS = 256


def linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    # A matrix of rows is the one form that converts without transposed copies of the weight.
    return F.linear(x.reshape(-1, x.shape[-1]), weight.data, bias).view(*x.shape[:-1], -1)


def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    # MNN makes one operation of this norm and the constant that multiplies it, whatever that constant's shape.
    # So the factor must be a plain vector, and `addcmul`, which first multiplies by a scalar 1, will not do.
    normed = F.rms_norm(x, x.shape[-1:], eps=eps)
    normed = normed * weight if weight.ndim == 1 else (normed.flatten(-2) * weight.flatten()).view(x.shape)
    if bias is not None:
        normed = normed + bias
    if residual is not None:
        normed = normed + residual
    return normed.relu() if relu else normed


def add_normed(x: Tensor, branch: Tensor, branch_gain: Tensor, next_gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    x = rms_norm(branch, branch_gain, eps, residual=x)
    return x, rms_norm(x, next_gain, eps)


def attention_sums(key: Tensor, value: Tensor) -> Tensor:
    """Take means in place of sums, which overflow float16. The factor cancels in `attention_apply`.

    The mean is taken in two rounds, since a value divided by all 16,384 tokens at once would be subnormal.
    """
    batch, tokens, heads, size = key.shape
    split = math.gcd(tokens, _SPLIT_TOKENS)
    value = torch.cat([value, value.new_ones(batch, tokens, heads, 1)], -1) * (1 / split)
    key, value = (tensor.reshape(-1, split, heads, tensor.shape[-1]) for tensor in (key.relu(), value))
    means = key.permute(0, 2, 3, 1) @ value.transpose(1, 2)
    return (means * (split / tokens)).view(batch, -1, heads, size, size + 1)


def attention_apply(query: Tensor, sums: Tensor, norm_weight: Tensor | None = None) -> Tensor:
    """Attend with a floor under the denominator in place of the epsilon, which is zero in float16."""
    if norm_weight is not None:
        query = rms_norm(query.flatten(2), norm_weight, QUERY_NORM_EPS).view(query.shape)
    mixed = query.relu().transpose(1, 2) @ sums.sum(1)
    return (
        (mixed[..., :-1] / mixed[..., -1:].clamp(min=torch.finfo(torch.float16).smallest_normal))
        .transpose(1, 2)
        .flatten(2)
    )


def cross_attention(query: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
    """Attend under the mask that the app gives in place of `lengths`: (batch, tokens) of 1 or 0."""
    scores = (query * query.shape[-1] ** -0.5).transpose(1, 2) @ key.permute(0, 2, 3, 1)
    return _weighted(scores + (1 - lengths[:, None, None]) * MASKED, value)


def causal_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kv_cache: Tensor,
    scale: float,
    cap: float,
    visible: None = None,
    *,
    mask: Tensor,
) -> Tensor:
    """Attend with `mask` added to the scores, which hides the later tokens and the padding. The KV cache is empty."""
    repeats = query.shape[2] // key.shape[2]
    key, value = (torch.stack([tensor] * repeats, 3).flatten(2, 3) for tensor in (key, value))
    scores = (query * scale).transpose(1, 2) @ key.permute(0, 2, 3, 1)
    return _weighted((scores / cap).tanh() * cap + mask, value)


def _weighted(scores: Tensor, value: Tensor) -> Tensor:
    return (scores.softmax(-1) @ value.transpose(1, 2)).transpose(1, 2).flatten(2)


def upsample_shuffle(phases: Tensor, bias: Tensor, staggered: bool) -> Tensor:
    """Interleave the phases by joining. Writes into slices would become scatters, with an index for each value."""
    height, width = (side - staggered for side in phases.shape[1:3])
    corners = product((0, int(staggered)), repeat=2)
    cells = [
        part[:, top : top + height, left : left + width]
        for part, (top, left) in zip((phases + bias).chunk(4, -1), corners, strict=True)
    ]
    rows = torch.stack([torch.cat(cells[:2], -1), torch.cat(cells[2:], -1)], 2)
    return rows.view(len(phases), 2 * height, 2 * width, -1)


FORMS: dict[str, Callable[..., Any]] = {
    form.__name__: form
    for form in (add_normed, attention_apply, attention_sums, cross_attention, linear, rms_norm, upsample_shuffle)
}
