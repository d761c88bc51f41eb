"""One frame, from the pack's ordinary nodes. So a frame and an ordinary Run cannot differ."""

import copy
from functools import lru_cache
from typing import Any

from torch import Tensor

from ...sana_core.devices.hardware import CPU
from ...sana_core.pictures import fitting
from ..latents import SanaSprintDecode, SanaSprintEmptyLatent, SanaSprintEncode, check_vae
from ..sampling import SanaSprintSampler
from ..text import SanaSprintTextEncode
from .sketch import read_sketch
from .stream import Settings

Latent = dict[str, Any]


class FrameDrawer:
    """It remembers the last prompts and sketch, as most frames change only one of them."""

    def __init__(self, model: Any, clip: Any, vae: Any) -> None:
        check_vae(vae)
        self._model = model
        self._patchers = [patcher for patcher in (model, clip.patcher, vae.patcher) if hasattr(patcher, "is_sana")]
        # Pixels stay on the device: a frame leaves it as bytes, which is a quarter of the traffic.
        self._vae = on_device = copy.copy(vae)
        on_device.output_device = vae.device

        @lru_cache(maxsize=1)
        def encode_sketch(sketch: str, width: int, height: int) -> Latent | None:
            # Other devices lack the resize.
            if (pixels := read_sketch(sketch, vae.device if vae.device.type == "cuda" else CPU)) is None:
                return None
            fitted = fitting.crop(pixels, width, height)
            return {"samples": SanaSprintEncode.execute(on_device, fitted).args[0]["samples"].cpu()}

        self._encode_text = lru_cache(maxsize=2)(lambda text: SanaSprintTextEncode.execute(clip, text).args[0])
        self._encode_sketch = encode_sketch

    def draw(self, settings: Settings) -> tuple[Tensor, Latent]:
        """Return the picture, on the VAE's device, and its latent."""
        size = (settings.width, settings.height)
        strength = settings.strength
        latent = self._encode_sketch(settings.sketch, *size) if strength < 1 else None
        if latent is None:
            latent = SanaSprintEmptyLatent.execute(*size, batch_size=1).args[0]
            strength = 1
        positive = self._encode_text(settings.prompt)
        negative = self._encode_text(settings.negative_prompt) if settings.negative_prompt.strip() else None
        if strength > 0:
            sampling = (settings.seed, settings.steps, settings.guidance, strength)
            (latent,) = SanaSprintSampler.execute(self._model, positive, latent, *sampling, negative).args
        return SanaSprintDecode.execute(self._vae, latent).args[0], latent

    def has_a_changed_file(self) -> bool:
        # ComfyUI loads a changed file again only between jobs.
        return any(version.has_changed() for patcher in self._patchers for version in patcher.runner.sources)
