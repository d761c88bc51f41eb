"""Gemma 2 as a text encoder, able to continue from tokens that it has already seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..runtime.devices import wide
from ..weights.checkpoint import Checkpoint, Stored
from ..weights.components import Component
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

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "GemmaSizes":
        width = checkpoint.size("norm.weight")
        head_size = checkpoint.setting("head_dim", 256)
        heads, key_heads = (checkpoint.size(f"layers.0.self_attn.{each}_proj.weight") // head_size for each in "qk")
        if not key_heads or not heads or heads % key_heads or head_size % 2:
            raise checkpoint.damaged(f"its attention does not divide into heads of {head_size}")
        if checkpoint.size(EMBEDDING, 1) != width or len(checkpoint.tensors[EMBEDDING].shape) != 2:
            raise checkpoint.damaged(f"tensor {EMBEDDING} should be {width} wide")
        return cls(
            width=width,
            layers=checkpoint.count("layers."),
            hidden=checkpoint.size("layers.0.mlp.up_proj.weight"),
            heads=heads,
            key_heads=key_heads,
            head_size=head_size,
            query_scale=checkpoint.setting("query_pre_attn_scalar", float(head_size)) ** -0.5,
            soft_cap=float(checkpoint.setting("attn_logit_softcapping", 50.0)),
        )


class Attention(Layer):
    def __init__(self, sizes: GemmaSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.q_proj = Linear(sizes.width, sizes.heads * sizes.head_size, bias=False)
        self.k_proj, self.v_proj = (Linear(sizes.width, sizes.key_heads * sizes.head_size, False) for _ in range(2))
        self.o_proj = Linear(sizes.heads * sizes.head_size, sizes.width, bias=False)

    def siblings(self) -> dict[str, Sequence[Linear]]:
        return {"qkv": (self.q_proj, self.k_proj, self.v_proj)}

    def forward(self, x: Tensor, past: Tensor, cos: Tensor, sin: Tensor, record: list[Tensor] | None) -> Tensor:
        sizes = self.sizes
        heads = self.project("qkv", x).unflatten(2, (-1, sizes.head_size))
        query, key = ops.rotate(heads[:, :, : -sizes.key_heads], cos, sin).split([sizes.heads, sizes.key_heads], 2)
        value = heads[:, :, -sizes.key_heads :]
        if record is not None:
            record.append(torch.cat([key, value]))
        return self.o_proj(ops.causal_attention(query, key, value, past, sizes.query_scale, sizes.soft_cap))


class FeedForward(Layer):
    def __init__(self, sizes: GemmaSizes) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = (Linear(sizes.width, sizes.hidden, bias=False) for _ in range(2))
        self.down_proj = Linear(sizes.hidden, sizes.width, bias=False)

    def siblings(self) -> dict[str, Sequence[Linear]]:
        return {"gate_up": (self.gate_proj, self.up_proj)}

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.project("gate_up", x).chunk(2, -1)
        return self.down_proj(F.gelu(gate, approximate="tanh").mul_(value))


class Block(nn.Module):
    def __init__(self, sizes: GemmaSizes) -> None:
        super().__init__()
        self.input_layernorm = Norm(sizes.width, eps=_EPS)
        self.self_attn = Attention(sizes)
        self.post_attention_layernorm = Norm(sizes.width, eps=_EPS)
        self.pre_feedforward_layernorm = Norm(sizes.width, eps=_EPS)
        self.mlp = FeedForward(sizes)
        self.post_feedforward_layernorm = Norm(sizes.width, eps=_EPS)


class Gemma(Network):
    component = Component.GEMMA

    def __init__(self, sizes: GemmaSizes, embedding: Stored, dtype: torch.dtype) -> None:
        super().__init__(dtype, graph_patience=3)
        self.sizes = sizes
        self.embedding = embedding  # not a parameter: it stays in the mapped file wherever the rest goes
        self.blocks = [Block(sizes) for _ in range(sizes.layers)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = Norm(sizes.width, eps=_EPS)

    def embed(self, ids: Sequence[Sequence[int]]) -> Tensor:
        """The wide residual stream for these tokens."""
        return self.embedding.rows(ids, self.device).to(wide(self.dtype)) * self.sizes.width**0.5

    def no_past(self) -> Tensor:
        shape = (self.sizes.layers, 2, 0, self.sizes.key_heads, self.sizes.head_size)
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def forward(self, stream: Tensor, past: Tensor, record: list[Tensor] | None = None) -> Tensor:
        """The last hidden states of tokens that follow `past`: (layers, keys and values, tokens, heads, size).

        For a batch of one, `record` gathers each layer's keys and values, which stacked are the next `past`.
        """
        return self.advance(stream, past, slice(None), record)[1]

    def advance(
        self, stream: Tensor, past: Tensor, layers: slice, record: list[Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The stream after these layers, and its norm: the next layer's input, or the last hidden states."""
        cos, sin = self._rotations(past.shape[2], stream)
        norms = [block.input_layernorm.weight for block in self.blocks] + [self.norm.weight]
        x = (F.rms_norm(stream, stream.shape[-1:], eps=_EPS) * norms[layers][0]).to(self.dtype)
        for block, own_past, next_norm in zip(self.blocks[layers], past[layers], norms[1:][layers], strict=True):
            self.check_cancelled(x)
            branch = block.self_attn(x, own_past, cos, sin, record)
            after, before = block.post_attention_layernorm.weight, block.pre_feedforward_layernorm.weight
            stream, x = ops.add_normed(branch, stream, after, before, _EPS)
            stream, x = ops.add_normed(block.mlp(x), stream, block.post_feedforward_layernorm.weight, next_norm, _EPS)
        return stream, x

    def _rotations(self, start: int, stream: Tensor) -> tuple[Tensor, Tensor]:
        size = self.sizes.head_size
        rates = 1 / _ROPE_BASE ** (torch.arange(0, size, 2, device=stream.device, dtype=stream.dtype) / size)
        phases = torch.arange(start, start + stream.shape[1], device=stream.device)[:, None] * rates
        return phases.cos(), phases.sin()

    def reserve_bytes(self) -> int:
        sizes = self.sizes
        instructions = 1024 * sizes.layers * 2 * sizes.key_heads * sizes.head_size
        prompts = 40 * 300 * sizes.width
        graphs = 1024 * (5 * sizes.hidden + 16 * sizes.width) + 4 * sizes.hidden * sizes.width
        return (instructions + prompts + graphs) * self.dtype.itemsize
