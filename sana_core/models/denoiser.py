"""Sana's denoiser: a diffusion transformer with linear attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import SanaError
from ..limits import CELL
from ..runtime.devices import upload
from ..runtime.precision import at_least_float32
from ..weights.checkpoint import Checkpoint
from ..weights.components import Component
from ..weights.lora import Lora
from .adapters import Adapter, changes_by_layer
from .autoencoder import check_latent
from .denoiser_block import Block, Modulation, ResidualStream, TextKV
from .embeddings import CaptionProjection, TimeEmbedding, add_positions
from .layers import HEAD_SIZE, Linear, Norm, placeholder
from .network import Network, parameter_shapes

_TRAINING_STEPS = 1000
_TEXT_BUCKETS = (64, 320)  # a graph serves every prompt up to its bucket
_GRAPH_TOKENS = 8192  # beyond this the GPU is the bottleneck, and a graph would only hold memory


class Conditioning(NamedTuple):
    """What a batch is to show. Each tensor has one entry for each picture."""

    text: Tensor  # (batch, tokens, channels), padded at the end
    lengths: Tensor  # the tokens before the padding
    guidance: Tensor  # only Sprint reads it

    @classmethod
    def of(cls, text: Tensor, guidance: float, lengths: Tensor | None = None) -> "Conditioning":
        """With one guidance for all. Without `lengths`, no prompt is padded."""
        if lengths is None:
            lengths = text.new_full((len(text),), text.shape[1], dtype=torch.int32)
        return cls(text, lengths, text.new_full((len(text),), guidance, dtype=at_least_float32(text.dtype)))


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
            raise checkpoint.unfit(f"its width, {width}, does not divide into attention heads")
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


class Denoiser(Network):
    component = Component.DENOISER

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        # One picture is at most four calls, so a size that never comes back is never recorded.
        super().__init__(dtype, graph_patience=5)
        self.sizes = sizes
        self.patch_embed = nn.ModuleDict({"proj": Linear(sizes.latent_channels, sizes.width)})
        self.time_embed = TimeEmbedding(sizes.width, sizes.time_scale, embeds_guidance=sizes.is_sprint)
        self.caption_projection = CaptionProjection(sizes.text_width, sizes.width)
        self.caption_norm = Norm(sizes.width)
        self.blocks = [Block(sizes.width, sizes.hidden, sizes.norms_queries) for _ in range(sizes.blocks)]
        self.transformer_blocks = nn.ModuleList(self.blocks)
        self.scale_shift_table = placeholder(2, sizes.width)
        self.proj_out = Linear(sizes.width, sizes.latent_channels)
        self.loras: tuple[Lora, ...] = ()

    def forward(self, latent: Tensor, level: Tensor, conditioning: Conditioning) -> Tensor:
        """The flow's velocity, shaped like `latent`."""
        grid = (latent.shape[2], latent.shape[3])
        table_offset, time = self.time_embed(level, conditioning.guidance, self.dtype)
        tables = self._block_tables()[:, None] + table_offset
        texts = self._text_kv(conditioning)

        stream = self._embed(latent)
        for block, table, text in zip(self.blocks, tables, texts, strict=True):
            self.check_cancelled(latent)
            block(stream, table, text, grid)
        shift, scale = (self.adapted("scale_shift_table") + time[:, None]).unbind(1)
        return self.proj_out(stream.read(Modulation(shift, scale))).mT.unflatten(2, grid)

    def _embed(self, latent: Tensor) -> ResidualStream:
        patches = self.patch_embed["proj"](latent.flatten(2).mT.to(self.dtype).contiguous())
        positions = torch.zeros_like(patches, dtype=at_least_float32(self.dtype))
        if self.sizes.position_span:
            add_positions(positions.unflatten(1, latent.shape[2:]), self.sizes.position_span)
        return ResidualStream(self.ops, positions, patches)

    def _block_tables(self) -> Tensor:
        """Stacked, so that one addition modulates all blocks."""
        return self.derive("tables", lambda: torch.stack([each.adapted("scale_shift_table") for each in self.blocks]))

    def fusable_groups(self) -> dict[str, Sequence[Linear]]:
        return {
            "keys": [block.attn2.to_k for block in self.blocks],
            "values": [block.attn2.to_v for block in self.blocks],
        }

    def _text_kv(self, conditioning: Conditioning) -> list[TextKV]:
        """For all blocks at once, which takes two products in place of two for each block."""
        text = self.caption_norm(self.caption_projection(conditioning.text.to(self.dtype)))
        keys = self.project("keys", text).unflatten(2, (len(self.blocks), -1))
        values = self.project("values", text)
        if norms := [block.attn2.norm_k for block in self.blocks if block.attn2.norm_k is not None]:
            gains = self.derive("gains", lambda: torch.stack([norm.gain for norm in norms]))
            keys = self.ops.rms_norm(keys, gains, norms[0].eps)
        shape = (*text.shape[:2], len(self.blocks), self.sizes.cross_heads, -1)
        keys, values = keys.view(shape), values.view(shape)
        return [TextKV(keys[:, :, at], values[:, :, at], conditioning.lengths) for at in range(len(self.blocks))]

    def denoise(self, noisy: Tensor, level: Tensor, conditioning: Conditioning) -> Tensor:
        """The clean latent that `noisy` points to. `level` is each picture's share of noise."""
        self.check_inputs(noisy, conditioning.text)
        device, dtype = self.device, at_least_float32(self.dtype)
        noisy, level = upload(noisy, device).to(dtype), upload(level, device).to(dtype)
        text, lengths, guidance = (upload(each, device) for each in conditioning)
        conditioning = Conditioning(text, lengths.int(), guidance.to(dtype))
        velocity = self.run(lambda: self._velocity(noisy, level, conditioning))
        return torch.addcmul(noisy, level.view(-1, 1, 1, 1), velocity, value=-1)

    def _velocity(self, noisy: Tensor, level: Tensor, conditioning: Conditioning) -> Tensor:
        """`forward`, through a graph where one pays."""
        tokens = conditioning.text.shape[1]
        bucket = next((size for size in _TEXT_BUCKETS if size >= tokens), None)
        if not (bucket and noisy[:, 0].numel() <= _GRAPH_TOKENS and self.graphs.usable_on(noisy.device)):
            return self(noisy, level, conditioning)
        padded = conditioning._replace(text=F.pad(conditioning.text, (0, 0, 0, bucket - tokens)))
        return self.graphs.run(self._forward_flat, (noisy, level, *padded))

    def _forward_flat(self, latent: Tensor, level: Tensor, *conditioning: Tensor) -> Tensor:
        return self(latent, level, Conditioning(*conditioning))

    def use_loras(self, loras: Sequence[Lora]) -> None:
        """Put these in the place of the LoRAs in use. That costs nothing if they are the same."""
        if tuple(loras) == self.loras:
            return
        self.clear_caches()
        self.loras = ()
        for layer in self._layers():
            layer.adapter = None
        # All are built before any is put in, so that running out of memory leaves the plain model.
        changes = changes_by_layer(loras, parameter_shapes(self))
        adapters = {path: Adapter(own, self.device, self.dtype) for path, own in changes.items()}
        for path, adapter in adapters.items():
            self.get_submodule(path).adapter = adapter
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

    def pictures_at_once(self, latent: Tensor, pictures: int) -> int:
        """How many of so many pictures to run together: as many as gain from it, and fit."""
        if pictures == 1:
            return 1
        tokens, free = latent[0, 0].numel(), self.free_bytes()
        if free is None:
            return max(1, 1024 // tokens)
        return max(1, min(_GRAPH_TOKENS // max(tokens, 512), free // 4 // self.working_bytes(tokens)))

    def rehearse(self) -> None:
        sizes, device = self.sizes, self.device
        latent = torch.empty(1, sizes.latent_channels, 32, 32, device=device)
        text = torch.empty(1, _TEXT_BUCKETS[0], sizes.text_width, device=device)
        self(latent, latent.new_ones(1), Conditioning.of(text, 1.0))
