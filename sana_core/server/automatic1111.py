"""The part of AUTOMATIC1111's API that Open WebUI, SillyTavern and LibreChat call."""

import json
from asyncio import to_thread
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from fastapi import APIRouter, Request, Response
from PIL import Image, ImageFilter
from pydantic import Field
from torch import Tensor

from ..errors import SanaError
from ..limits import MAX_GUIDANCE, MAX_SEED, MAX_UPSCALE
from ..pictures.masks import to_mask
from ..pictures.sizes import Size, is_large
from ..pictures.transfer import to_bytes
from ..records.parameters import parameters_text
from ..records.record import Record
from ..sampling.schedule import DEFAULT_GUIDANCE, DEFAULT_STRENGTH, MOST_REFINING_STRENGTH, UPSCALE_STRENGTH
from ..settings import Settings
from .guard import MAX_PICTURES, MAX_SIDE
from .service import MODEL_NAME, Body, Count, Seed, Service, Share, Side, Steps, Text, answer, refuse_changes
from .uploads import Upload

_SPRINTS_GUIDANCE = (4.0, 5.0)
_Blur = Annotated[int, Field(ge=0, le=256)]
_CROP = 1  # a resize_mode. 0 and 3 stretch, and 2 fills.


class _Drawing(Body):
    REFUSED: ClassVar = {
        **dict.fromkeys(("styles", "controlnet_units", "lora", "extra_images"), ([],)),
        **dict.fromkeys(("seed_resize_from_w", "seed_resize_from_h"), (-1, 0)),
        **dict.fromkeys(("restore_faces", "disable_extra_networks"), (False,)),
        **dict.fromkeys(("script_name", "infotext", "firstpass_image", "latent_mask"), ()),
        "initial_noise_multiplier": (1,),
    }

    prompt: Text = ""
    subseed: Seed = -1
    subseed_strength: Share = 0
    width: Side = 512
    height: Side = 512
    steps: Steps = 0
    cfg_scale: Annotated[float, Field(ge=0, le=MAX_GUIDANCE)] = DEFAULT_GUIDANCE
    batch_size: Count = 1
    n_iter: Count = 1
    tiling: bool = False
    alwayson_scripts: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def settings(self, is_sprint: bool, **more: Any) -> Settings:
        if (count := self.batch_size * self.n_iter) > MAX_PICTURES:
            raise SanaError(f"batch_size times n_iter is {count}; ask for at most {MAX_PICTURES} pictures")
        if scripts := [name for name, script in self.alwayson_scripts.items() if _is_on(script.get("args"))]:
            raise SanaError(f"this server cannot run {scripts[0][:80]!r} of alwayson_scripts; turn it off")
        return Settings(
            self.prompt,
            self.negative_prompt,
            self.seed,
            steps=self.steps,
            guidance=float(np.clip(self.cfg_scale, *_SPRINTS_GUIDANCE)) if is_sprint else self.cfg_scale,
            variation_seed=self.subseed,
            variation_strength=self.subseed_strength,
            seamless="both" if self.tiling else None,
            batch_size=count,
            **more,
        )


def _is_on(arguments: Any) -> bool:
    """Return whether a script acts. Its first argument is a switch, or else each is a unit that has its own."""
    if not isinstance(arguments, list) or not arguments or not isinstance(arguments[0], dict):
        return bool(arguments[0] if isinstance(arguments, list) and arguments else arguments)
    return any(isinstance(unit, dict) and unit and unit.get("enabled", True) for unit in arguments)


class TextToImage(_Drawing):
    enable_hr: bool = False
    hr_scale: Annotated[float, Field(ge=0, le=MAX_UPSCALE)] = 2
    denoising_strength: Share = UPSCALE_STRENGTH
    hr_resize_x: int = 0
    hr_resize_y: int = 0
    firstphase_width: int = 0
    firstphase_height: int = 0
    hr_prompt: str = ""
    hr_negative_prompt: str = ""

    def second_pass(self, native_side: int) -> dict[str, float]:
        if not self.enable_hr:
            return {}
        sides = dict.fromkeys(("hr_resize_x", "hr_resize_y", "firstphase_width", "firstphase_height"), (0,))
        prompts = {"hr_prompt": ("", self.prompt), "hr_negative_prompt": ("", self.negative_prompt)}
        refuse_changes(vars(self), {**sides, **prompts})
        width, height = (round(side * self.hr_scale) for side in (self.width, self.height))
        if self.hr_scale <= 1 or max(width, height) > MAX_SIDE:
            raise SanaError(f"hr_scale must be above 1, and give sides of at most {MAX_SIDE} px")
        # Clients send 0.7 by default, which would turn a large picture to haze.
        most = MOST_REFINING_STRENGTH if is_large(width, height, native_side) else 1
        return {"upscale": self.hr_scale, "strength": min(self.denoising_strength, most)}


class ImageToImage(_Drawing):
    init_images: Annotated[list[str], Field(min_length=1, max_length=1)]
    denoising_strength: Share = DEFAULT_STRENGTH
    resize_mode: int = _CROP
    mask: str | None = None
    mask_blur: _Blur | None = None
    mask_blur_x: _Blur = 0
    mask_blur_y: _Blur = 0
    inpainting_mask_invert: bool = False
    inpainting_fill: int = 0
    inpaint_full_res: bool = True
    inpaint_full_res_padding: Annotated[int, Field(ge=0, le=MAX_SIDE)] | None = None

    @property
    def keeps_size(self) -> bool:
        return self.mask is not None and self.inpaint_full_res

    def inputs(self, photo: Upload) -> dict[str, Callable[[], Any]]:
        inputs: dict[str, Callable[[], Any]] = {"image": photo.picture}
        has_another_shape = abs(photo.size[1] * self.width / photo.size[0] - self.height) >= 1
        if has_another_shape and self.resize_mode != _CROP and not self.keeps_size:
            refuse_changes(vars(self), {"resize_mode": (0, 3)})
            inputs["image"] = lambda: photo.picture().resize((self.width, self.height))
        if self.mask is not None:
            if self.denoising_strength < 1:  # At 1, nothing is left of what was under the mask.
                refuse_changes(vars(self), {"inpainting_fill": (0, 1)})
            blur = (self.mask_blur_x, self.mask_blur_y) if self.mask_blur is None else (self.mask_blur, self.mask_blur)
            inputs["mask"] = partial(_repainted, Upload.of_base64("mask", self.mask), self.inpainting_mask_invert, blur)
        return inputs


def _repainted(upload: Upload, inverts: bool, blur: tuple[int, int]) -> Tensor:
    """Return a mask that was painted on a transparent layer, or in white on black. A blur fades outwards from it."""
    mask = to_mask(upload.picture(), repaints="opaque")[0, ..., 0]
    mask = 1 - mask if inverts else mask
    if any(blur):
        blurred = Image.fromarray(to_bytes(mask).numpy()).filter(ImageFilter.GaussianBlur(blur))
        mask = torch.from_numpy(np.array(blurred)).div(255 / 2).clamp_(max=mask.max()).maximum(mask)
    return mask


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/sdapi/v1")
    sampler = "SCM" if service.is_sprint else "Euler"

    async def respond(
        request: Request, settings: Settings, size: Size, inputs: dict[str, Callable[[], Any]]
    ) -> Response:
        drawn = await service.draw(request, settings, size, inputs)
        parameters = {
            "prompt": settings.prompt,
            "negative_prompt": settings.negative_prompt,
            "seed": settings.seed,
            "width": size[0],
            "height": size[1],
            "denoising_strength": settings.strength,
            "steps": settings.steps,
            "cfg_scale": settings.guidance,
            "sampler_name": sampler,
            "sd_model_name": MODEL_NAME,
            "subseed": settings.variation_seed,
            "subseed_strength": settings.variation_strength,
        }
        shared = Record(model=MODEL_NAME, width=size[0], height=size[1])
        records = [shared.with_settings(**vars(alone)) for alone, _ in drawn]
        info = parameters | {
            "all_seeds": [alone.seed for alone, _ in drawn],
            "all_subseeds": [(settings.variation_seed + place) & MAX_SEED for place in range(len(drawn))],
            "infotexts": [parameters_text(record, service.is_sprint) for record in records],
        }
        return answer({"images": [picture for _, picture in drawn], "parameters": parameters, "info": json.dumps(info)})

    @router.post("/txt2img")
    async def text_to_image(body: TextToImage, request: Request) -> Response:
        settings = body.settings(service.is_sprint, **body.second_pass(service.native_side))
        width, height = (round(side * (settings.upscale or 1)) for side in (body.width, body.height))
        return await respond(request, service.fitted(settings, (body.width, body.height)), (width, height), {})

    @router.post("/img2img")
    async def image_to_image(body: ImageToImage, request: Request) -> Response:
        photo = await to_thread(Upload.of_base64, "init_images", body.init_images[0])
        size = None if body.keeps_size else (body.width, body.height)
        padding = body.inpaint_full_res_padding if body.keeps_size else None
        settings = body.settings(service.is_sprint, strength=body.denoising_strength, mask_padding=padding)
        return await respond(request, service.fitted(settings, size), size or photo.size, body.inputs(photo))

    @router.get("/loras")
    def loras() -> list[dict[str, Any]]:
        return [{"name": name, "alias": name, "path": name, "metadata": {}} for name in sorted(service.loras.files())]

    @router.get("/progress")
    async def progress() -> dict[str, Any]:
        return {
            "progress": service.queue.progress,
            "eta_relative": 0,
            "state": {"job_count": len(service.queue)},
            "current_image": None,
        }

    @router.post("/interrupt")
    @router.post("/options")
    async def change_nothing() -> dict[str, Any]:
        """Do nothing. There is one model, and nothing says whose picture is meant: hanging up stops one."""
        return {}

    fixed_answers = {
        "/options": {"sd_model_checkpoint": MODEL_NAME},
        "/sd-models": [{"title": MODEL_NAME, "model_name": MODEL_NAME}],
        "/samplers": [{"name": sampler, "aliases": [], "options": {}}],
        "/schedulers": [{"name": "automatic", "label": "Automatic"}],
        "/upscalers": [{"name": "None"}],
        "/latent-upscale-modes": [],
        "/sd-vae": [],
    }
    for path, value in fixed_answers.items():
        router.add_api_route(path, _returning(value))
    return router


def _returning(value: Any) -> Callable[[], Any]:
    return lambda: value
