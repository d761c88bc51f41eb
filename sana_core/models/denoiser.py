"""Sana's denoiser: a diffusion transformer with linear attention.

Xie et al., "SANA: Efficient High-Resolution Image Synthesis with Linear Diffusion Transformers", arXiv 2410.10629.
Sprint adds the guidance as an input, and norms its queries and keys: Chen et al., "SANA-Sprint", arXiv 2503.09641.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..weights.low_rank import Lora
from .adapters import Adapter, Strengths, changes_by_layer
from .components import Component
from .conditioning import Conditioning
from .denoiser_block import Modulation
from .layers import Linear, placeholder
from .network import parameter_shapes
from .transformer import DenoiserSizes, Transformer


class Denoiser(Transformer):
    component = Component.DENOISER

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        super().__init__(sizes, dtype)
        self.scale_shift_table = placeholder(2, sizes.width)
        self.proj_out = Linear(sizes.width, sizes.latent_channels)
        self.loras: tuple[Lora, ...] = ()
        self._strengths = Strengths(dtype)

    def forward(
        self, latent: Tensor, sigma: Tensor, conditioning: Conditioning, residuals: Tensor | None = None
    ) -> Tensor:
        """Return the flow's velocity. `residuals[n]`, from ControlNets, is added after block n."""
        hidden = self._last_hidden(latent, sigma, conditioning, residuals)
        return self.proj_out(hidden).mT.unflatten(2, latent.shape[2:])

    def noise_shift(self, noise: Tensor, sigma: Tensor, conditioning: Conditioning) -> Tensor:
        """Return what the noise LoRA adds to the first noise. The last layer gives only its LoRA branch."""
        self._swap_adapters()
        try:
            hidden = self._last_hidden(noise, sigma, conditioning, None)
            assert self.proj_out.adapter is not None
            self.proj_out.adapter(hidden, shift := hidden.new_zeros(*hidden.shape[:2], self.proj_out.outputs))
        finally:
            self._swap_adapters()
        return shift.mT.unflatten(2, noise.shape[2:])

    def _swap_adapters(self) -> None:
        for layer in self.all_layers():
            layer.adapter, layer.noise_adapter = layer.noise_adapter, layer.adapter

    def _last_hidden(
        self, latent: Tensor, sigma: Tensor, conditioning: Conditioning, residuals: Tensor | None
    ) -> Tensor:
        table_offset, time = self.time_embed(sigma, conditioning.guidance, self.dtype)
        stream = self.embed(latent)
        for number in self.run_blocks(stream, latent, table_offset, conditioning):
            if residuals is not None and number < len(residuals):
                stream.add_at_once(residuals[number])
        shift, scale = (self.adapted("scale_shift_table") + time[:, None]).unbind(1)
        return stream.read(Modulation(shift, scale))

    def first_block(self, latent: Tensor, sigma: Tensor, conditioning: Conditioning) -> Tensor:
        """Return the residual stream after block 0, from which NVIDIA's ControlNet starts."""
        table_offset, _ = self.time_embed(sigma, conditioning.guidance, self.dtype)
        stream = self.embed(latent)
        next(self.run_blocks(stream, latent, table_offset, conditioning))
        return stream.peek()

    def use_loras(self, loras: Sequence[Lora]) -> None:
        """Put these in the place of the LoRAs in use. That costs nothing if only their strengths differ."""
        if [id(each.changes) for each in loras] != [id(each.changes) for each in self.loras]:
            self._build_adapters(loras)
        self._strengths.set(tuple(each.strength for each in loras))
        self.loras = tuple(loras)

    def _build_adapters(self, loras: Sequence[Lora]) -> None:
        self.clear_caches()
        self.loras, self._strengths = (), Strengths(self.dtype)
        for layer in self.all_layers():
            layer.adapter = layer.noise_adapter = None
        # All are built before any is put in, so that running out of memory leaves the plain model.
        adapters = {}
        for slot, is_for_noise in (("adapter", False), ("noise_adapter", True)):
            own = {owner: lora for owner, lora in enumerate(loras) if lora.is_for_noise == is_for_noise}
            for path, changes in changes_by_layer(own, parameter_shapes(self)).items():
                adapters[path, slot] = Adapter(changes, self._strengths, self.device, self.dtype)
        for (path, slot), adapter in adapters.items():
            setattr(self.get_submodule(path), slot, adapter)
