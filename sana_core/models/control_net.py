"""A ControlNet: copies of the denoiser's first blocks, which see a control picture and add to the denoiser's stream."""

import torch
from torch import Tensor, nn

from .components import Component
from .conditioning import Conditioning
from .denoiser_block import ResidualStream
from .layers import Linear
from .transformer import DenoiserSizes, Transformer


class ControlNet(Transformer):
    """Diffusers' starts from its own patch embedding, and copy k adds to the denoiser after block k + 1.

    NVIDIA's `follows_first_block`: it starts from the denoiser's stream after block 0, and copy k adds after block k.
    """

    component = Component.CONTROL_NET

    def __init__(self, sizes: DenoiserSizes, follows_first_block: bool, dtype: torch.dtype) -> None:
        super().__init__(sizes, dtype)
        self.follows_first_block = follows_first_block
        self.input_block = Linear(sizes.width, sizes.width)
        self.controlnet_blocks = nn.ModuleList(Linear(sizes.width, sizes.width) for _ in self.blocks)

    def forward(
        self, latent: Tensor, sigma: Tensor, conditioning: Conditioning, hint: Tensor, start: Tensor | None = None
    ) -> Tensor:
        """Return what each copy adds, as (copies, batch, tokens, channels)."""
        table_offset, _ = self.time_embed(sigma, conditioning.guidance, self.dtype)
        if start is None:
            start, patches = self.embed(latent).peek(), self.embed(hint).peek().to(self.dtype)
        else:
            patches = self._patches(hint)
        stream = ResidualStream(self.ops, start, self.input_block(patches))
        copies = self.run_blocks(stream, latent, table_offset, conditioning)
        return torch.stack([self.controlnet_blocks[number](stream.peek().to(self.dtype)) for number in copies])

    def occasional_parts(self) -> list[nn.Module]:
        return [self]
