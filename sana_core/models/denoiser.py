"""Sana's denoiser: a diffusion transformer with linear attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..weights.components import Component
from ..weights.lora import Lora
from .adapters import Adapter, changes_by_layer
from .conditioning import Conditioning
from .denoiser_block import Modulation
from .layers import Linear, placeholder
from .network import parameter_shapes
from .transformer import GRAPH_TOKENS, DenoiserSizes, Transformer


class Denoiser(Transformer):
    component = Component.DENOISER

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        super().__init__(sizes, dtype)
        self.scale_shift_table = placeholder(2, sizes.width)
        self.proj_out = Linear(sizes.width, sizes.latent_channels)
        self.loras: tuple[Lora, ...] = ()

    def forward(
        self, latent: Tensor, level: Tensor, conditioning: Conditioning, residuals: Tensor | None = None
    ) -> Tensor:
        """The flow's velocity, shaped like `latent`. `residuals[n]`, from ControlNets, is added after block n."""
        table_offset, time = self.time_embed(level, conditioning.guidance, self.dtype)
        stream = self._embed(latent)
        for number in self._run_blocks(stream, latent, table_offset, conditioning):
            if residuals is not None and number < len(residuals):
                stream.add_at_once(residuals[number])
        shift, scale = (self.adapted("scale_shift_table") + time[:, None]).unbind(1)
        return self.proj_out(stream.read(Modulation(shift, scale))).mT.unflatten(2, latent.shape[2:])

    def denoise(
        self, noisy: Tensor, level: Tensor, conditioning: Conditioning, residuals: Tensor | None = None
    ) -> Tensor:
        """The clean latent that `noisy` points to. `level` is each picture's share of noise."""
        noisy, level = self._on_device(noisy), self._on_device(level)
        velocity = self._compute(self.forward, noisy, level, conditioning, *([] if residuals is None else [residuals]))
        return torch.addcmul(noisy, level.view(-1, 1, 1, 1), velocity, value=-1)

    def after_first_block(self, noisy: Tensor, level: Tensor, conditioning: Conditioning) -> Tensor:
        """The residual stream, from which NVIDIA's ControlNet starts."""
        return self._compute(self._first_block, noisy, level, conditioning)

    def _first_block(self, latent: Tensor, level: Tensor, conditioning: Conditioning) -> Tensor:
        table_offset, _ = self.time_embed(level, conditioning.guidance, self.dtype)
        stream = self._embed(latent)
        next(self._run_blocks(stream, latent, table_offset, conditioning))
        return stream.peek()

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

    def pictures_at_once(self, latent: Tensor, pictures: int) -> int:
        """How many of so many pictures to run together: as many as gain from it, and fit."""
        if pictures == 1:
            return 1
        tokens, free = latent[0, 0].numel(), self.free_bytes()
        if free is None:
            return max(1, 1024 // tokens)
        return max(1, min(GRAPH_TOKENS // max(tokens, 512), free // 4 // self.working_bytes(tokens)))
