"""A ControlNet: copies of the denoiser's first blocks, which see a control picture and add to the denoiser's stream."""

import torch
from torch import Tensor, nn

from ..errors import SanaError
from ..weights.components import Component
from .conditioning import Conditioning
from .denoiser import Denoiser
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
        self, latent: Tensor, level: Tensor, conditioning: Conditioning, hint: Tensor, start: Tensor | None = None
    ) -> Tensor:
        """What each copy adds, as (copies, batch, tokens, channels)."""
        table_offset, _ = self.time_embed(level, conditioning.guidance, self.dtype)
        if start is None:
            start, patches = self._embed(latent).peek(), self._embed(hint).peek().to(self.dtype)
        else:
            patches = self._patches(hint)
        stream = ResidualStream(self.ops, start, self.input_block(patches))
        copies = self._run_blocks(stream, latent, table_offset, conditioning)
        return torch.stack([self.controlnet_blocks[number](stream.peek().to(self.dtype)) for number in copies])

    def residuals(
        self, denoiser: Denoiser, noisy: Tensor, level: Tensor, conditioning: Conditioning, hint: Tensor
    ) -> Tensor:
        """What to add after each of the denoiser's first blocks. `hint` is the control picture's latent, scaled."""
        if self.follows_first_block:
            start = denoiser.after_first_block(noisy, level, conditioning)
            return self._compute(self.forward, noisy, level, conditioning, hint, start)
        added = self._compute(self.forward, noisy, level, conditioning, hint)
        return torch.cat([torch.zeros_like(added[:1]), added])

    def check_fits(self, denoiser: Denoiser) -> str | None:
        """Returns a notice, if it fits but was not made for this denoiser."""
        own, other = self.sizes, denoiser.sizes
        if (own.width, own.text_width, own.latent_channels) != (other.width, other.text_width, other.latent_channels):
            raise SanaError(
                f"{self.sources[0].path}: this ControlNet is {own.width} wide and the denoiser {other.width};"
                " use the ControlNet for this size of Sana"
            )
        if other.is_sprint and not own.is_sprint:
            return "This ControlNet was trained for plain Sana, not for Sprint, so it may steer poorly."
        return None

    def occasional_parts(self) -> list[nn.Module]:
        return [self]
