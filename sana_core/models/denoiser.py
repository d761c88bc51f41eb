"""Sana's denoiser: a transformer with linear self-attention, softmax cross-attention and a gated feed-forward."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..errors import SanaError
from ..limits import CELL
from ..runtime.devices import free_memory, upload, wide
from ..runtime.graphs import MAX_GRAPHS
from ..weights.checkpoint import Checkpoint
from ..weights.components import Component
from ..weights.lora import Factors, Lora
from .layers import HEAD_SIZE, Depthwise, GatedFeedForward, Layer, Linear, Norm, slot
from .low_rank import LowRank
from .network import Network

_LAYER_NORM_EPS = 1e-6
_SINUSOID_WIDTH = 256
GUIDANCE_SCALE = 0.1
_TRAINING_STEPS = 1000
_TEXT_BUCKETS = (64, 320)  # a graph serves every prompt up to its bucket
_GRAPH_TOKENS = 8192  # beyond this the GPU is the bottleneck, and a graph would only hold memory


@dataclass(frozen=True)
class DenoiserSizes:
    width: int
    blocks: int
    hidden: int
    cross_heads: int
    text_width: int
    latent_channels: int
    is_sprint: bool = True  # distilled, with the guidance as an input
    norms_queries: bool = True  # and keys; Sana 1.0 does not
    time_scale: float = 1.0  # from a flow level to the time that the network takes
    native_side: int = 1024  # of the pictures that it was trained on
    position_span: float | None = None  # how far positions run along a side, in the models that add them

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "DenoiserSizes":
        width = checkpoint.size("patch_embed.proj.weight")
        cross_heads = checkpoint.setting("num_cross_attention_heads", 20 if width == 2240 else 16)
        if width % HEAD_SIZE or width % cross_heads:
            raise checkpoint.damaged(f"its width, {width}, does not divide into attention heads")
        is_sprint = checkpoint.has("time_embed.guidance_embedder.")
        cells = checkpoint.setting("sample_size", 32)
        stretch = None if is_sprint else checkpoint.setting("interpolation_scale", None)
        return cls(
            width=width,
            blocks=checkpoint.count("transformer_blocks."),
            hidden=checkpoint.size("transformer_blocks.0.ff.conv_depth.weight") // 2,
            cross_heads=cross_heads,
            text_width=checkpoint.size("caption_projection.linear_1.weight", 1),
            latent_channels=checkpoint.size("proj_out.weight"),
            is_sprint=is_sprint,
            norms_queries=any(".norm_q." in name for name in checkpoint.tensors),
            time_scale=1.0 if is_sprint else _TRAINING_STEPS * checkpoint.setting("timestep_scale", 1.0),
            native_side=cells * CELL,
            position_span=cells / stretch if stretch else None,
        )


class TwoLinears(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear_1 = Linear(inputs, width)
        self.linear_2 = Linear(width, width)


def _phases(values: Tensor, count: int) -> Tensor:
    rates = torch.arange(count, device=values.device, dtype=values.dtype).mul_(-math.log(10000) / count).exp_()
    return values[:, None] * rates


def _add_positions(stream: Tensor, span: float) -> None:
    """To (batch, height, width, channels): waves of the column in the first half, and of the row in the second."""
    for half, axis in zip(stream.chunk(2, -1), (2, 1), strict=True):
        cells = stream.shape[axis]
        places = torch.arange(cells, device=stream.device, dtype=stream.dtype) * (span / cells)
        phases = _phases(places, half.shape[-1] // 2)
        half.add_(torch.cat([phases.sin(), phases.cos()], -1).unsqueeze(2 - axis))


class ScalarEmbedder(TwoLinears):
    def __init__(self, width: int) -> None:
        super().__init__(_SINUSOID_WIDTH, width)

    def forward(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        phases = _phases(values, _SINUSOID_WIDTH // 2)
        waves = torch.cat([phases.cos(), phases.sin()], -1).to(dtype)
        return self.linear_2(F.silu(self.linear_1(waves)))


class TimeEmbedding(nn.Module):
    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__()
        width, self.time_scale = sizes.width, sizes.time_scale
        self.timestep_embedder = ScalarEmbedder(width)
        self.guidance_embedder = ScalarEmbedder(width) if sizes.is_sprint else None
        self.linear = Linear(width, 6 * width)

    def forward(self, level: Tensor, guidance: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The blocks' six modulations, and the embedding that modulates the output."""
        if self.guidance_embedder is None:
            embedded = self.timestep_embedder(level * self.time_scale, dtype)
        else:
            embedded = self.timestep_embedder(level, dtype) + self.guidance_embedder(guidance * GUIDANCE_SCALE, dtype)
        return self.linear(F.silu(embedded)).unflatten(1, (6, -1)), embedded


class Attention(Layer):
    def __init__(self, sizes: DenoiserSizes, bias: bool) -> None:
        super().__init__()
        width = sizes.width
        self.to_q, self.to_k, self.to_v = (Linear(width, width, bias) for _ in range(3))
        self.norm_q, self.norm_k = (Norm(width) if sizes.norms_queries else None for _ in range(2))
        self.to_out = nn.Sequential(Linear(width, width))


class SelfAttention(Attention):
    def siblings(self) -> dict[str, Sequence[Linear]]:
        return {"qkv": (self.to_q, self.to_k, self.to_v)}

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project("qkv", x).chunk(3, -1)
        norm_q, norm_k = self.norm_q, self.norm_k
        key, gain = (norm_k(key), norm_q.weight) if norm_q and norm_k else (key, None)
        query, key, value = (each.unflatten(2, (-1, HEAD_SIZE)) for each in (query, key, value))
        return self.to_out(ops.attention_apply(query, ops.attention_sums(key, value), gain))


class CrossAttention(Attention):
    def forward(self, x: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
        query, norm = self.to_q(x), self.norm_q
        query = (norm(query) if norm else query).unflatten(2, key.shape[2:])
        return self.to_out(ops.cross_attention(query, key, value, lengths))


class Block(nn.Module):
    """The denoiser runs these parts itself, as each addition to the stream is fused with the next part's norm."""

    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__()
        self.scale_shift_table = slot(6, sizes.width)  # shift, scale and gate, for attn1 and then for ff
        self.attn1 = SelfAttention(sizes, bias=False)
        self.attn2 = CrossAttention(sizes, bias=True)
        self.ff = GatedFeedForward(sizes.width, sizes.hidden)


class Denoiser(Network):
    component = Component.DENOISER

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        # One picture is at most four calls, so a size that never comes back is never recorded.
        super().__init__(dtype, graph_patience=5)
        self.sizes = sizes
        self.patch_embed = nn.ModuleDict({"proj": Linear(sizes.latent_channels, sizes.width)})
        self.time_embed = TimeEmbedding(sizes)
        self.caption_projection = TwoLinears(sizes.text_width, sizes.width)
        self.caption_norm = Norm(sizes.width)
        self.blocks = [Block(sizes) for _ in range(sizes.blocks)]
        self.transformer_blocks = nn.ModuleList(self.blocks)
        self.scale_shift_table = slot(2, sizes.width)
        self.proj_out = Linear(sizes.width, sizes.latent_channels)
        self.loras: tuple[Lora, ...] = ()

    def forward(self, latent: Tensor, text: Tensor, lengths: Tensor, level: Tensor, guidance: Tensor) -> Tensor:
        """The flow's velocity, shaped like `latent`. Each picture attends to its first `lengths` rows of `text`."""
        batch, _, height, width = latent.shape
        modulation, embedded = self.time_embed(level, guidance, self.dtype)
        tables = self.derive("tables", lambda: torch.stack([block.scale_shift_table for block in self.blocks]))
        modulations = tables[:, None] + modulation
        keys, values = self._text_keys_and_values(text.to(self.dtype))

        branch = self.patch_embed["proj"](latent.flatten(2).mT.to(self.dtype).contiguous())
        stream, gate = torch.zeros_like(branch, dtype=wide(self.dtype)), None
        if self.sizes.position_span:
            _add_positions(stream.view(batch, height, width, -1), self.sizes.position_span)
        for number, (block, own) in enumerate(zip(self.blocks, modulations, strict=True)):
            self.check_cancelled(branch)
            stream, x = ops.add_modulated(branch, stream, gate, own[:, 0:2], _LAYER_NORM_EPS)
            branch = block.attn1(x)
            stream, x = ops.add_modulated(branch, stream, own[:, 2], None, _LAYER_NORM_EPS)
            branch = block.attn2(x, keys[:, :, number], values[:, :, number], lengths)
            stream, x = ops.add_modulated(branch, stream, None, own[:, 3:5], _LAYER_NORM_EPS)
            branch, gate = block.ff(x.view(batch, height, width, -1)).flatten(1, 2), own[:, 5]
        _, x = ops.add_modulated(branch, stream, gate, self.scale_shift_table + embedded[:, None], _LAYER_NORM_EPS)
        return self.proj_out(x).mT.unflatten(2, (height, width))

    def siblings(self) -> dict[str, Sequence[Linear]]:
        return {
            "keys": [block.attn2.to_k for block in self.blocks],
            "values": [block.attn2.to_v for block in self.blocks],
        }

    def _text_keys_and_values(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """For all blocks at once, as (batch, tokens, block, heads, head size)."""
        projection = self.caption_projection
        text = self.caption_norm(projection.linear_2(F.gelu(projection.linear_1(text), approximate="tanh")))
        layers = [block.attn2 for block in self.blocks]
        keys = self.project("keys", text).unflatten(2, (len(layers), -1))
        values = self.project("values", text)
        if norms := [norm for layer in layers if (norm := layer.norm_k)]:
            gains = self.derive("gains", lambda: torch.stack([norm.weight for norm in norms]))
            keys = ops.rms_norm(keys, gains, norms[0].eps)
        shape = (*text.shape[:2], len(layers), self.sizes.cross_heads, -1)
        return keys.view(shape), values.view(shape)

    def denoise(self, noisy: Tensor, level: Tensor, guidance: Tensor, text: Tensor, lengths: Tensor) -> Tensor:
        """The clean latent that `noisy` points to. All inputs have one entry for each picture."""
        self.check_inputs(noisy, text)
        device, kind = self.device, wide(self.dtype)
        noisy, level, guidance = (upload(each, device).to(kind) for each in (noisy, level, guidance))
        text, lengths = upload(text, device), upload(lengths, device).int()
        bucket = next((size for size in _TEXT_BUCKETS if size >= text.shape[1]), None)
        if bucket and noisy[:, 0].numel() <= _GRAPH_TOKENS and self.graphs.usable_on(device):
            inputs = (noisy, F.pad(text, (0, 0, 0, bucket - text.shape[1])), lengths, level, guidance)
            velocity = self.guarded(lambda: self.graphs.run(self.forward, inputs))
        else:
            velocity = self.guarded(lambda: self.forward(noisy, text, lengths, level, guidance))
        return torch.addcmul(noisy, level.view(-1, 1, 1, 1), velocity, value=-1)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the weights that a LoRA can change, as they would be unpacked."""
        return {
            f"{name}.weight": (layer.outputs, layer.inputs) if isinstance(layer, Linear) else tuple(layer.weight.shape)
            for name, layer in self.named_modules()
            if isinstance(layer, Linear | Depthwise)
        }

    def use_loras(self, loras: Sequence[Lora]) -> None:
        """Put these in the place of the LoRAs in use. That costs nothing if they are the same."""
        if tuple(loras) == self.loras:
            return
        stacks: dict[tuple[nn.Module, int], list[Factors]] = defaultdict(list)
        shapes = self.weight_shapes()
        for lora in loras:
            for name, factors in lora.factors.items():
                path = name.removesuffix(".conv_depth.weight" if factors.mixes_channels else ".weight")
                stacks[self.get_submodule(path), shapes[name][0]].append(factors)
        self.clear_caches()
        self.loras = ()
        for layer in list(self.modules()):
            if isinstance(layer, Linear | Depthwise | GatedFeedForward):
                layer.lora = None
        # All are built before any is put in, so that running out of memory leaves the plain model.
        built = {layer: LowRank(stack, rows, self.device, self.dtype) for (layer, rows), stack in stacks.items()}
        for layer, branch in built.items():
            layer.lora = branch
        self.loras = tuple(loras)

    def check_inputs(self, latent: Tensor, text: Tensor) -> None:
        check_latent(latent, self.sizes.latent_channels)
        if text.ndim != 3 or text.shape[2] != self.sizes.text_width:
            raise SanaError(
                f"this conditioning is from another model: it is {text.shape[-1]} wide and this denoiser takes"
                f" {self.sizes.text_width}; encode the prompt with the Gemma 2 that belongs to it"
            )

    def working_bytes(self, tokens: int) -> int:
        return tokens * (4 * self.sizes.hidden + 20 * self.sizes.width) * self.dtype.itemsize

    def pictures_at_once(self, tokens: int, device: torch.device) -> int:
        """How many pictures of so many latent cells to run together: as many as gain from it, and fit."""
        free = free_memory(device)
        if free is None:
            return max(1, 1024 // tokens)
        return max(1, min(_GRAPH_TOKENS // max(tokens, 512), free // 4 // self.working_bytes(tokens)))

    def reserve_bytes(self) -> int:
        rows = _TEXT_BUCKETS[-1] * _GRAPH_TOKENS // 1024
        text = rows * (3 * self.sizes.blocks * self.sizes.width + MAX_GRAPHS * self.sizes.text_width)
        return self.working_bytes(_GRAPH_TOKENS) + text * self.dtype.itemsize


def check_latent(latent: Tensor, channels: int) -> None:
    if latent.ndim != 4 or latent.shape[1] != channels:
        raise SanaError(
            f"this latent is from another model: its shape is {tuple(latent.shape)} and Sana's has {channels} channels;"
            " make it with Sana Sprint Empty Latent, or encode the picture with the DC-AE"
        )
