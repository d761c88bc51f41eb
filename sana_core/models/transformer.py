"""What the denoiser and a ControlNet have in common: the embedders and a stack of blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor, nn

from ..errors import SanaError
from ..limits import CELL
from ..runtime.devices import upload
from ..runtime.precision import at_least_float32
from ..weights.checkpoint import Checkpoint
from .autoencoder import check_latent
from .conditioning import Conditioning
from .denoiser_block import Block, Prompts, ResidualStream, TextKV
from .embeddings import CaptionProjection, TimeEmbedding, add_positions
from .layers import HEAD_SIZE, Layer, Linear, Norm
from .network import Network

GRAPH_TOKENS = 8192  # beyond this the GPU is the bottleneck, and a graph would only hold memory
TEXT_BUCKETS = (64, 320)  # a graph serves every prompt up to its bucket
_TRAINING_STEPS = 1000
_REHEARSED_BLOCKS = 3  # K-quant files store the first two otherwise than the rest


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
            latent_channels=checkpoint.size("patch_embed.proj.weight", 1),
            is_sprint=is_sprint,
            norms_queries=any(".norm_q." in name for name in checkpoint.tensors),
            time_scale=1.0 if is_sprint else _TRAINING_STEPS * checkpoint.setting("timestep_scale", 1.0),
            native_side=cells * CELL,
            position_span=cells / stretch if stretch else None,
        )


class Transformer(Network):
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

    def _patches(self, latent: Tensor) -> Tensor:
        return self.patch_embed["proj"](latent.flatten(2).mT.to(self.dtype).contiguous())

    def _embed(self, latent: Tensor) -> ResidualStream:
        patches = self._patches(latent)
        positions = torch.zeros_like(patches, dtype=at_least_float32(self.dtype))
        if self.sizes.position_span:
            add_positions(positions.unflatten(1, latent.shape[2:]), self.sizes.position_span)
        return ResidualStream(self.ops, positions, patches)

    def _run_blocks(
        self, stream: ResidualStream, latent: Tensor, table_offset: Tensor, conditioning: Conditioning
    ) -> Iterator[int]:
        """Yields each block's number once it has run."""
        grid = (latent.shape[2], latent.shape[3])
        tables = self._block_tables()[:, None] + table_offset
        for number, prompts in enumerate(self._prompts(conditioning)):
            self.check_cancelled(latent)
            self.blocks[number](stream, tables[number], prompts, grid)
            yield number

    def _block_tables(self) -> Tensor:
        """Stacked, so that one addition modulates all blocks."""
        return self.derive("tables", lambda: torch.stack([each.adapted("scale_shift_table") for each in self.blocks]))

    def fusable_groups(self) -> dict[str, Sequence[Linear]]:
        return {
            "keys": [block.attn2.to_k for block in self.blocks],
            "values": [block.attn2.to_v for block in self.blocks],
        }

    def float8_layers(self) -> Sequence[Layer]:
        """Queries, keys and values would pay too, but they take the miniature's worst picture below 30 dB."""
        return [block.ff.conv_inverted for block in self.blocks]

    def _prompts(self, conditioning: Conditioning) -> list[Prompts]:
        """For each block. A negative prompt shares the products of the positive one."""
        text, lengths, _, negative, negative_lengths, scale = conditioning.padded(conditioning.tokens)
        pictures = len(text)
        if negative is None or negative_lengths is None:
            return [Prompts(TextKV(keys, values, lengths)) for keys, values in self._text_kv(text)]
        prompts = []
        for keys, values in self._text_kv(torch.cat([text, negative.to(text.dtype)])):
            positive = TextKV(keys[:pictures], values[:pictures], lengths)
            prompts.append(Prompts(positive, TextKV(keys[pictures:], values[pictures:], negative_lengths), scale))
        return prompts

    def _text_kv(self, text: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For all blocks at once, which takes two products in place of two for each block."""
        text = self.caption_norm(self.caption_projection(text.to(self.dtype)))
        keys = self.project("keys", text).unflatten(2, (len(self.blocks), -1))
        values = self.project("values", text)
        if norms := [block.attn2.norm_k for block in self.blocks if block.attn2.norm_k is not None]:
            gains = self.derive("gains", lambda: torch.stack([norm.gain for norm in norms]))
            keys = self.ops.rms_norm(keys, gains, norms[0].eps)
        shape = (*text.shape[:2], len(self.blocks), self.sizes.cross_heads, -1)
        return zip(keys.view(shape).unbind(2), values.view(shape).unbind(2), strict=True)

    def _compute(
        self, function: Callable[..., Tensor], latent: Tensor, level: Tensor, conditioning: Conditioning, *more: Tensor
    ) -> Tensor:
        """Call a method that takes these arguments, on the network's device, and through a graph where one pays."""
        for text in (conditioning.text, conditioning.negative_text):
            if text is not None:
                self.check_inputs(latent, text)
        latent, level = self._on_device(latent), self._on_device(level)
        conditioning = Conditioning(*map(self._on_device, conditioning.tensors()))
        more = tuple(upload(each, self.device) for each in more)
        count = len(conditioning.tensors())

        def on_tensors(latent: Tensor, level: Tensor, *rest: Tensor) -> Tensor:
            return function(latent, level, Conditioning(*rest[:count]), *rest[count:])

        def compute() -> Tensor:
            bucket = next((size for size in TEXT_BUCKETS if size >= conditioning.tokens), None)
            if not (bucket and latent[:, 0].numel() <= GRAPH_TOKENS and self.graphs.usable_on(latent.device)):
                return function(latent, level, conditioning, *more)
            inputs = (latent, level, *conditioning.padded(bucket).tensors(), *more)
            return self.graphs.run(on_tensors, inputs, context=(function.__name__, count))

        return self.run(compute)

    def _on_device(self, tensor: Tensor) -> Tensor:
        """A prompt keeps its type, a length is 32 bits, and the rest is computed wide."""
        tensor = upload(tensor, self.device)
        if not tensor.is_floating_point():
            return tensor.int()
        return tensor if tensor.ndim == 3 else tensor.to(at_least_float32(self.dtype))

    def check_inputs(self, latent: Tensor, text: Tensor) -> None:
        check_latent(latent, self.sizes.latent_channels)
        if text.ndim != 3 or text.shape[2] != self.sizes.text_width:
            raise SanaError(
                f"this conditioning is from another model: it is {text.shape[-1]} wide and this denoiser takes"
                f" {self.sizes.text_width}; encode the prompt with the Gemma 2 that belongs to it"
            )

    def working_bytes(self, tokens: int) -> int:
        return tokens * (4 * self.sizes.hidden + 20 * self.sizes.width) * self.dtype.itemsize

    def rehearse(self) -> None:
        latent = torch.empty(1, self.sizes.latent_channels, 32, 32, device=self.device)
        text = torch.empty(1, TEXT_BUCKETS[0], self.sizes.text_width, device=self.device)
        table_offset, _ = self.time_embed(latent.new_ones(1), latent.new_ones(1), self.dtype)
        blocks = self._run_blocks(self._embed(latent), latent, table_offset, Conditioning.of(text, 1.0))
        list(islice(blocks, _REHEARSED_BLOCKS))
