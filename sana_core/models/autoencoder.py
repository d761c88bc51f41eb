"""What an autoencoder for Sana's latents must offer: two lists of stages, which can run whole or in tiles."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor

from ..errors import SanaError
from .components import Component
from .layers import Layer
from .network import Network

LATENT_SCALE = 0.41407  # from an autoencoder's latent to the sampler's


class Stage(Layer):
    """A step from picture to picture, (batch, height, width, channels), that says how far it looks."""

    zoom = Fraction(1)  # output cells for each input cell, along a side
    reach = 1  # input cells that it reads beyond its own, on each side
    footprint = 0  # values that it holds at its peak for each input cell

    def halo(self, after: int) -> int:
        """Return the input cells needed around a tile, for the output to be right `after` cells around it."""
        return after + self.reach


class GlobalStage(Stage, ABC):
    """A stage that sees the whole picture through sums. Given the whole picture's `sums`, it is local too."""

    @abstractmethod
    def sums(self, x: Tensor, rows: slice, columns: slice) -> Tensor:
        """Return what these cells of `x` add to the sums."""

    @abstractmethod
    def forward(self, x: Tensor, sums: Tensor | None = None) -> Tensor: ...


class Autoencoder(Network, ABC):
    """Pictures run from -1 to 1, and latents are unscaled."""

    component = Component.VAE
    whole_file_advice = "use a whole one: dc-ae-f16.gguf"

    def __init__(self, kind: str, dtype: torch.dtype, latent_channels: int, native_side: int) -> None:
        super().__init__(dtype)
        self.kind, self.latent_channels = kind, latent_channels
        self.native_side = native_side  # of the pictures that its denoisers are usually trained on

    @property
    def can_encode(self) -> bool:
        return len(self.encoder_stages()) > 0

    @abstractmethod
    def encoder_stages(self) -> Sequence[Stage]: ...

    @abstractmethod
    def decoder_stages(self) -> Sequence[Stage]: ...

    def check_can_encode(self) -> None:
        if not self.can_encode:
            raise SanaError(f"this file holds only the decoder; to encode pictures, {self.whole_file_advice}")


def check_latent(latent: Tensor, channels: int) -> None:
    if latent.ndim != 4 or latent.shape[1] != channels:
        raise SanaError(
            f"this latent is from another model: its shape is {tuple(latent.shape)} and Sana's has {channels} channels;"
            " start from an empty latent, or encode the picture with Sana's autoencoder"
        )
