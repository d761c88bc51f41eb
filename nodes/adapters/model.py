"""The denoiser as ComfyUI's MODEL."""

import math
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import comfy.latent_formats
import comfy.model_base
import comfy.model_management
import comfy.supported_models_base
import torch
from comfy.conds import CONDConstant, CONDRegular
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...sana_core import limits
from ...sana_core.checkpoints.variants import with_native_side
from ...sana_core.errors import SanaError
from ...sana_core.models.autoencoder import LATENT_SCALE
from ...sana_core.models.sana import Denoiser
from ...sana_core.ops.wrapping import NO_WRAP, WRAPS, Wrap
from ...sana_core.runtime.components import Component
from ...sana_core.runtime.runner import Runner
from ...sana_core.sampling import denoising, schedule
from ..inputs import LATENT_CHANNELS
from . import previews
from .control import CONTROLS
from .foreign import WRAPPER_KEY, Attributes, Entries, check_layer_patches
from .lora import LORA_LEFT_OUT, LORAS, DenoiserPatcher, has_active_lora
from .patcher import SanaPatcher, around_loading, build_runner, manage, open_file, refuse_saving
from .seamless import KEY as SEAMLESS
from .stock_sampling import around_sampling

NEGATIVE = "sana_negative"
NEGATIVE_SCALE = "sana_negative_scale"  # in the extras of a positive conditioning


class SanaLatent(comfy.latent_formats.LatentFormat):
    scale_factor = LATENT_SCALE
    latent_channels = LATENT_CHANNELS
    spacial_downscale_ratio = limits.CELL
    taesd_decoder_name = previews.NO_STOCK_DECODER
    native_side = limits.DEFAULT_SIDE

    # ComfyUI reads these three only while previews are on.
    @property
    def latent_rgb_factors(self) -> list[list[float]] | None:
        return preview.colours.factors if (preview := previews.current(self.native_side)) else None

    @property
    def latent_rgb_factors_bias(self) -> list[float] | None:
        return preview.colours.bias if (preview := previews.current(self.native_side)) else None

    @property
    def latent_rgb_factors_reshape(self) -> Callable[[Tensor], Tensor] | None:
        return preview.decode if (preview := previews.current(self.native_side)) else None


class SanaConfig(comfy.supported_models_base.BASE):
    latent_format = SanaLatent

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # The stock method gives None for any name, which breaks copying a MODEL.
            raise AttributeError(name)
        return super().__getattr__(name)


class HostedDenoiser(Denoiser, Attributes):
    """The denoiser as other nodes meet it. They may move it, alone or with the model, which its runner must hear of."""

    find_runner: Callable[[], Runner | None]  # It is weak, as a cycle would keep a dropped model's memory.

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        if runner := self.find_runner():
            runner.leave()
        return super()._apply(*args, **kwargs)


class SanaModel(comfy.model_base.BaseModel):
    latent_format: SanaLatent
    sana_loaded_by: Any

    def __init__(self, runner: Runner) -> None:
        sizes = runner.network.sizes
        config = SanaConfig({"disable_unet_model_creation": True})
        # With Sprint's shift, KSampler's "simple" schedule at two steps is Sprint's own.
        shift = math.tan(schedule.MIDDLE_ANGLE) if sizes.is_sprint else schedule.shift_for(sizes.native_side)
        config.sampling_settings = {"shift": shift, "multiplier": 1}
        super().__init__(config, comfy.model_base.ModelType.FLOW)
        config.unet_config = Entries(config.unet_config)
        self.runner = runner
        self.diffusion_model = runner.network
        self.diffusion_model.__class__ = HostedDenoiser
        self.diffusion_model.find_runner = weakref.ref(runner)
        self.latent_format.native_side = sizes.native_side

    def extra_conds(self, **kwargs: Any) -> dict[str, Any]:
        text = kwargs["cross_attn"]
        denoising.check_inputs(self.diffusion_model, kwargs["noise"], text)
        guidance = kwargs.get("guidance")
        guidance = schedule.DEFAULT_GUIDANCE if guidance is None else limits.check_guidance(guidance)
        # CONDCrossAttn would repeat the shorter of two prompts to batch them.
        conds = {"c_crossattn": CONDRegular(text), "guidance": CONDRegular(torch.tensor([guidance]))}
        if NEGATIVE in kwargs:
            scale = torch.tensor([float(kwargs[NEGATIVE_SCALE])])
            conds |= {NEGATIVE: CONDRegular(kwargs[NEGATIVE]), NEGATIVE_SCALE: CONDRegular(scale)}
        return conds | {SEAMLESS: CONDConstant(_wrap_of(kwargs))}

    def _apply_model(
        self, x: Tensor, t: Tensor, c_concat: Any, c_crossattn: Tensor, control: Any, options: dict[str, Any],
        *args: Any, guidance: Tensor, **kwargs: Any,
    ) -> Tensor:  # fmt: skip
        check_layer_patches(options)
        self.runner.use_loras(options.get(LORAS, ()))
        # The stock method would round the latent and the guidance to the network's precision.
        negative = kwargs.get(NEGATIVE, ()), kwargs.get(NEGATIVE_SCALE, 1)
        conditioning = denoising.build_conditioning(c_crossattn, guidance, *negative)
        controls = (control or {}).get(CONTROLS, ())
        return denoising.denoise(self.runner, x, t, conditioning, controls, kwargs.get(SEAMLESS, NO_WRAP))

    def process_latent_out(self, latent: Tensor) -> Tensor:
        self.runner.require_finite(latent)  # Every sampler ends here.
        return super().process_latent_out(latent)

    def state_dict_for_saving(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if self.sana_quantized_weights:
            refuse_saving()
        if has_active_lora(self.sana_loaded_by()):  # ComfyUI loads the clone that it is to save.
            raise SanaError(LORA_LEFT_OUT)
        return super().state_dict_for_saving(*args, **kwargs)

    def memory_required(self, input_shape: list[int], *args: Any, **kwargs: Any) -> int:
        return denoising.working_bytes(self.diffusion_model, input_shape[0] * math.prod(input_shape[2:]))


def _wrap_of(cond: dict[str, Any]) -> Wrap:
    """Return the sides on which a prompt wraps. The edges of an area meet only where it spans the picture."""
    wrap = WRAPS[cond.get(SEAMLESS, "off")]
    rows, columns = cond["noise"].shape[2:]
    area_rows, area_columns = cond.get("area", (rows, columns))[:2]
    return Wrap(wrap.rows and area_rows >= rows, wrap.columns and area_columns >= columns)


def load_model(path: Path, dtype: str, native_side: int | None = None) -> SanaPatcher:
    device = comfy.model_management.get_torch_device()
    checkpoint = with_native_side(open_file(path, Component.DENOISER), native_side)
    patcher = manage(SanaModel(build_runner(checkpoint, Component.DENOISER, device, dtype)), device, DenoiserPatcher)
    patcher.add_wrapper_with_key(WrappersMP.OUTER_SAMPLE, WRAPPER_KEY, around_sampling)
    patcher.add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, WRAPPER_KEY, around_loading)
    return patcher
