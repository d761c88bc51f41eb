"""Gemma 2 (arXiv 2408.00118) as a text encoder, able to continue from tokens that it has already seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices.precision import at_least_float32
from ..ops.matmul import dense
from ..weights.formats import Weight
from .components import Component
from .layers import Layer, Linear, Norm
from .network import Network

EMBEDDING = "embed_tokens.weight"
_EPS = 1e-6
_ROPE_BASE = 10000.0


@dataclass(frozen=True)
class GemmaSizes:
    width: int
    layers: int
    hidden: int
    heads: int
    key_heads: int
    head_size: int
    query_scale: float
    soft_cap: float


class KVCache:
    """The keys and values of tokens that every prompt of a batch starts with."""

    def __init__(self, layers: Tensor, is_recording: bool = False) -> None:
        self.layers = layers  # (layers, keys and values, tokens, heads, head size)
        self._recorded: list[Tensor] | None = [] if is_recording else None

    @property
    def tokens(self) -> int:
        return self.layers.shape[2]

    def record(self, key: Tensor, value: Tensor) -> None:
        if self._recorded is not None:
            self._recorded.append(torch.cat([key, value]))

    def recorded(self) -> "KVCache":
        assert self._recorded
        return KVCache(torch.stack(self._recorded))


class Positions(NamedTuple):
    cos: Tensor
    sin: Tensor
    visible: Tensor | None  # (batch, tokens), and 0 where attention passes over a token


class Attention(Layer):
    def __init__(self, sizes: GemmaSizes, number: int) -> None:
        super().__init__()
        self.sizes, self.number = sizes, number
        self.q_proj = Linear(sizes.width, sizes.heads * sizes.head_size, bias=False)
        self.k_proj = Linear(sizes.width, sizes.key_heads * sizes.head_size, bias=False)
        self.v_proj = Linear(sizes.width, sizes.key_heads * sizes.head_size, bias=False)
        self.o_proj = Linear(sizes.heads * sizes.head_size, sizes.width, bias=False)

    def fusable_groups(self) -> dict[str, Sequence[Linear]]:
        return {"qkv": (self.q_proj, self.k_proj, self.v_proj)}

    def forward(self, x: Tensor, cache: KVCache, positions: Positions) -> Tensor:
        sizes = self.sizes
        heads = self.project("qkv", x).unflatten(2, (-1, sizes.head_size))
        query_and_key, value = heads[:, :, : -sizes.key_heads], heads[:, :, -sizes.key_heads :]
        rotated = self.ops.rotate(query_and_key, positions.cos, positions.sin)
        query, key = rotated.split([sizes.heads, sizes.key_heads], 2)
        cache.record(key, value)
        cached = cache.layers[self.number]
        scale, cap = sizes.query_scale, sizes.soft_cap
        return self.o_proj(self.ops.causal_attention(query, key, value, cached, scale, cap, positions.visible))


class FeedForward(Layer):
    def __init__(self, sizes: GemmaSizes) -> None:
        super().__init__()
        self.gate_proj = Linear(sizes.width, sizes.hidden, bias=False)
        self.up_proj = Linear(sizes.width, sizes.hidden, bias=False)
        self.down_proj = Linear(sizes.hidden, sizes.width, bias=False)

    def fusable_groups(self) -> dict[str, Sequence[Linear]]:
        return {"gate_up": (self.gate_proj, self.up_proj)}

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.ops.gated_gelu(self.project("gate_up", x)))


class Block(Layer):
    def __init__(self, sizes: GemmaSizes, number: int) -> None:
        super().__init__()
        self.input_layernorm = Norm(sizes.width, eps=_EPS)
        self.self_attn = Attention(sizes, number)
        self.post_attention_layernorm = Norm(sizes.width, eps=_EPS)
        self.pre_feedforward_layernorm = Norm(sizes.width, eps=_EPS)
        self.mlp = FeedForward(sizes)
        self.post_feedforward_layernorm = Norm(sizes.width, eps=_EPS)

    def forward(
        self, stream: Tensor, x: Tensor, cache: KVCache, positions: Positions, next_norm: Norm
    ) -> tuple[Tensor, Tensor]:
        """`x` is the stream under this block's input norm. One kernel adds a branch and applies the next norm."""
        attended = self.self_attn(x, cache, positions)
        stream, x = self._add(stream, attended, self.post_attention_layernorm, self.pre_feedforward_layernorm)
        return self._add(stream, self.mlp(x), self.post_feedforward_layernorm, next_norm)

    def _add(self, stream: Tensor, branch: Tensor, branch_norm: Norm, next_norm: Norm) -> tuple[Tensor, Tensor]:
        return self.ops.add_normed(branch, stream, branch_norm.gain, next_norm.gain, _EPS)


class Gemma(Network):
    component = Component.GEMMA

    def __init__(self, sizes: GemmaSizes, embedding: Weight, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.sizes = sizes
        self.embedding = embedding  # not a parameter: it stays on the host wherever the rest goes
        self.blocks = [Block(sizes, number) for number in range(sizes.layers)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = Norm(sizes.width, eps=_EPS)

    def embed(self, ids: Sequence[Sequence[int]] | np.ndarray) -> Tensor:
        """Return the residual stream that these tokens start with."""
        rows, width = self.embedding.rows(np.ravel(ids), self.device), self.sizes.width
        return dense(rows, width, at_least_float32(self.dtype)).view(len(ids), -1, width) * width**0.5

    def empty_cache(self, is_recording: bool = False) -> KVCache:
        shape = (self.sizes.layers, 2, 0, self.sizes.key_heads, self.sizes.head_size)
        return KVCache(torch.empty(shape, dtype=self.dtype, device=self.device), is_recording)

    def prefill(self, ids: Sequence[int]) -> tuple[Tensor, KVCache]:
        """Return the last hidden states of a prefix, and the cache to go on from."""
        cache = self.empty_cache(is_recording=True)
        hidden = self(self.embed([ids]), cache)
        return hidden[0], cache.recorded()

    def forward(self, stream: Tensor, cache: KVCache, visible: Tensor | None = None) -> Tensor:
        """Return the last hidden states of tokens that follow those in the cache."""
        return self.run_layers(stream, cache, slice(None), visible)[1]

    def run_layers(
        self, stream: Tensor, cache: KVCache, layers: slice, visible: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the stream after these layers, and its norm: the next layer's input, or the last hidden states."""
        positions = Positions(*self._rotation(cache.tokens, stream), visible)
        norms = [block.input_layernorm for block in self.blocks] + [self.norm]
        x = (F.rms_norm(stream, stream.shape[-1:], eps=_EPS) * norms[layers][0].gain).to(self.dtype)
        for block, next_norm in zip(self.blocks[layers], norms[1:][layers], strict=True):
            stream, x = block(stream, x, cache, positions, next_norm)
        return stream, x

    def _rotation(self, start: int, stream: Tensor) -> tuple[Tensor, Tensor]:
        size = self.sizes.head_size

        def on_the_host() -> Tensor:
            return (1 / _ROPE_BASE ** (torch.arange(0, size, 2, dtype=stream.dtype) / size)).to(stream.device)

        frequencies = self.derive("frequencies", on_the_host)
        phases = torch.arange(start, start + stream.shape[1], device=stream.device)[:, None, None] * frequencies
        return torch.cat([phases.cos()] * 2, -1), torch.cat([-phases.sin(), phases.sin()], -1)

    def occasional_parts(self) -> Sequence[nn.Module]:
        return [self]
