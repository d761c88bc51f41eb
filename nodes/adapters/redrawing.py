"""The core's passes over a photo, drawn with ComfyUI's MODEL, VAE and CONDITIONING."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ...sana_core.devices.host_memory import check_pictures_fit
from ...sana_core.errors import SanaError
from ...sana_core.jobs import passes
from ...sana_core.jobs.request import Request, Source
from ...sana_core.pictures.transfer import to_tensor
from ...sana_core.records.record import Record
from ...sana_core.sampling import engine, schedule
from ...sana_core.sampling.noise import idle_variation_notice
from ...sana_core.settings import Settings
from .. import provenance
from ..notices import say
from .control import chain_of
from .sampling import Conds, check_is_sprint, sample
from .vae import SanaVAE


@dataclass(eq=False)
class Redrawing:
    """One run of the Redraw node. The settings' prompts are the numbers of the conditioning's rows."""

    model: Any
    vae: Any
    positive: Conds
    source: Conds | None
    negative: Conds | None
    settings: Settings
    _record: Record | None = None

    def pictures(self) -> Tensor:
        """Return the IMAGE, with a record for each picture."""
        check_is_sprint(self.model.model)
        if not isinstance(self.vae, SanaVAE):
            raise SanaError("this VAE is not the pack's own; connect the Sana Sprint VAE Loader")
        request = self._request()
        width, height = request.frame.size
        check_pictures_fit(len(request.seeds), width, height)
        result = torch.empty(len(request.seeds), height, width, 3, device=self.vae.output_device)
        for picture, place in zip(chain.from_iterable(passes.results(request, self._draw)), result, strict=True):
            place.copy_(to_tensor(picture)[0])
        if self._record is None:
            return result
        record = provenance.with_network(self._record, self.vae.patcher, "vae")
        return provenance.with_records(result, list(map(record.with_seed, request.seeds)))

    def _request(self) -> Request:
        all_extras = [extras for _, extras in chain(self.positive, self.source or ())]
        controls = {link for extras in all_extras for link in chain_of(extras.get("control"))}
        settings = self.settings
        if len(controls) == 1:  # The core then cuts its picture as it cuts the photo.
            hints = engine.rows(next(iter(controls)).cond_hint_original, range(len(settings.prompt)))
            settings = replace(settings, control_image=hints.movedim(1, 3))
        request = Request.checked(settings, self.model.runner.network.sizes)
        if request.frame.by_regions and (
            len(controls) > 1 or any({"area", "mask"} & each.keys() for each in all_extras)
        ):
            raise SanaError(
                "only the region around the mask is drawn, which a prompt's area or a second ControlNet cannot follow;"
                " bypass those, or scale the picture to about one megapixel and set mask_padding to -1"
            )
        for notice in (request.frame.notice, idle_variation_notice(request.seeds)):
            if notice and request.needs_a_model:
                say(notice)
        return request

    def _draw(self, request: Request) -> passes.Batches:
        settings = self.settings
        start, mask = passes.start_of(
            request, lambda source: self.vae.encode_pixels(source.pixels, wrap=request.wrap), self.vae.latent_channels
        )
        if self.source:
            yield self.vae.decode_each(start[:1], request.wrap)
        samples = sample(
            self.model,
            _for_pass(self.positive, request),
            {"samples": start, "noise_mask": mask},
            request.sigmas,
            request.seeds,
            guidance=request.guidance,
            negative=self.negative,
            negative_scale=schedule.DEFAULT_NEGATIVE_SCALE
            if settings.negative_scale is None
            else settings.negative_scale,
            seamless=str(settings.seamless),
            source=self.source and _for_pass(self.source, request),
            edit_scale=request.edit_scale if self.source else None,
            checks_size=False,
            width=None,
            height=None,
            steps=settings.steps,
            strength=settings.strength,
            image="an unnamed picture",
            mask=settings.mask and "an unnamed mask",
            mask_padding=request.frame.mask_padding,
            upscale=None if settings.upscale == 1 else settings.upscale,
        )["samples"]
        self._record = provenance.records_of(samples)[0]
        for place in range(len(samples)):  # Another region may load the denoiser between two pictures.
            yield self.vae.decode_each(samples[place : place + 1], request.wrap)


def _for_pass(conds: Conds, request: Request) -> Conds:
    """Return a conditioning's rows for the pictures of a pass, with the control pictures that were cut for it."""
    rows = list(map(int, request.prompts))
    chosen = []
    for text, extras in conds:
        if request.control_pictures and "control" in extras:
            extras = extras | {"control": _following(extras["control"], request.control_pictures)}
        chosen.append([text if len(text) == 1 else text[[row % len(text) for row in rows]], extras])
    return chosen


def _following(control: Any, pictures: list[Source]) -> Any:
    copy = control.copy()
    pictures = pictures[:1] if len(set(pictures)) == 1 else pictures
    copy.cond_hint_original = torch.cat([picture.pixels for picture in pictures]).movedim(3, 1)
    return copy
