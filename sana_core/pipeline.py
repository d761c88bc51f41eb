"""The Python API: load a pipeline, call it, get pictures."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from . import limits
from .autoencoder import inference
from .devices.hardware import lock_for, upload
from .errors import SanaError, log
from .files.versions import require_unchanged
from .jobs import passes
from .jobs.passes import Batches
from .jobs.request import Request, Source, checked_tile_size, checked_wrap
from .loading import LoraChoices, Model, load_model, read_loras
from .models.autoencoder import LATENT_SCALE
from .ops.wrapping import Wrap
from .pictures import masks
from .pictures.photos import Canvas
from .pictures.transfer import from_signed, to_images, to_tensor
from .runtime.runner import FiniteChecks
from .sampling import engine
from .sampling.denoising import Control, check_control_net
from .sampling.noise import idle_variation_notice
from .settings import Location, Settings, checked_names
from .text import prompt as prompts
from .text.habits import habit_notices
from .weights.low_rank import Lora

Progress = Callable[[str, float], None]
# A web framework runs each request in a new context, so a pool's thread does not keep an earlier request's LoRAs.
_choosing_thread: ContextVar[int | None] = ContextVar("choosing_thread", default=None)


class Pipeline:
    """Sana from prompt to pictures. Make one with `Pipeline.load`. Calls from several threads take turns."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise SanaError("Pipeline() takes no path or name; make a pipeline with Pipeline.load()")
        self.model = model
        self.is_sprint = model.denoiser.network.sizes.is_sprint
        self.noise_loras = [lora for lora in model.denoiser.loras.in_use if lora.is_for_noise]
        self._latest_loras = [lora for lora in model.denoiser.loras.in_use if not lora.is_for_noise]
        self._of_this_thread = threading.local()
        self._lock = lock_for(model.denoiser.device)
        self._say_once = cache(partial(log.warning, "%s"))

    @classmethod
    def load(cls, model: Location = None, **settings: Any) -> "Pipeline":
        """Load a folder, a file, a name that `download` has fetched, a path for each component, or a mix.

        The keyword arguments are the fields of `ModelSettings`. This never touches the network.
        """
        return cls(load_model(model, **settings))

    @property
    def loras(self) -> list[Lora]:
        """The LoRAs of the next call. A thread that has chosen keeps its own, and every other gets the latest."""
        has_chosen = _choosing_thread.get() == threading.get_ident()
        return list(getattr(self._of_this_thread, "loras", self._latest_loras) if has_chosen else self._latest_loras)

    def read_loras(self, loras: LoraChoices) -> list[Lora]:
        """Read LoRAs, each a file or a file and its strength, for `use_loras` or any number of calls."""
        with self._lock:  # Their shapes are checked against weights that a call may be moving.
            return read_loras(self.model.denoiser, loras)

    def use_loras(self, loras: LoraChoices) -> None:
        """Put these LoRAs in the place of those in use. A call that was made before keeps its own."""
        self._latest_loras = self._of_this_thread.loras = self.read_loras(loras)
        _choosing_thread.set(threading.get_ident())

    def __call__(
        self,
        prompt: str | Sequence[str],
        *,
        loras: LoraChoices = None,
        progress: Progress | None = None,
        output: str = "pil",
        **settings: Any,
    ) -> Any:
        """Draw `batch_size` pictures for each prompt. The other keyword arguments are the fields of `Settings`.

        Picture i has the seed `seed + i`, unless each is given its own. `loras` take the place of those in use, for
        this call alone. `progress` gets a stage's name and the fraction of it that is done.
        The result is a list of PIL images, unless `output` is one of these:

        - "iterator": the images, drawn as they are asked for, a few at a time.
        - "tensor": floats (pictures, height, width, 3) from 0 to 1, on the CPU.
        - "latent": floats (pictures, 32, height / 32, width / 32) in the sampler's scale, on the CPU.
        """
        given = Settings(prompt, **checked_names(settings, Settings))
        request = Request.checked(given, self.model.denoiser.network.sizes, self.model.denoiser.device)
        limits.check_choice("output", output, ("pil", "tensor", "iterator", "latent"))
        if not (progress is None or callable(progress)):
            raise SanaError(f"progress must be a function of a stage and a share, not {type(progress).__name__}")
        if given.control_image is not None and self.model.control_net is None:
            raise SanaError("a control image needs a ControlNet; load one with control_net (--control-net)")
        chosen = [*(self.loras if loras is None else self.read_loras(loras)), *self.noise_loras]
        draw = partial(self._draw, loras=chosen, report=progress or (lambda *_: None), decodes=output != "latent")
        for notice in _ignored_settings(given, self.is_sprint):
            self._say_once(notice)
        if request.needs_a_model:
            self._give_notices(request)
        if output != "latent":
            return self._deliver(passes.results(request, draw), output)
        if request.refinement or (request.frame.by_regions and given.mask_padding is not None):
            raise SanaError('upscale and mask_padding work on pixels; leave them out, or use output="tensor"')
        return self._deliver(draw(passes.as_drawn(request)), output)

    def decode(
        self, latents: Tensor, *, seamless: str | None = None, tile_size: int | None = None, output: str = "pil"
    ) -> Any:
        """Return the pictures of what `output="latent"` gave. For seamless latents, give the same `seamless`."""
        if not (isinstance(latents, Tensor) and latents.is_floating_point()):
            raise SanaError(f'latents must be the tensor that output="latent" gives, not {type(latents).__name__}')
        latents = latents[None] if latents.ndim == 3 else latents
        limits.check_latent(latents, self.model.vae.network.latent_channels)
        limits.check_choice("output", output, ("pil", "tensor", "iterator"))
        options = checked_tile_size(tile_size), checked_wrap(seamless)
        limits.check_size(latents.shape[3] * limits.CELL, latents.shape[2] * limits.CELL, len(latents))
        batches = (map(from_signed, self._decode(latent, *options, FiniteChecks())) for latent in latents.split(1))
        return self._deliver(batches, output)

    def _deliver(self, batches: Iterator[Iterable[Canvas]], output: str) -> Any:
        if output in ("tensor", "latent"):
            return torch.cat(list(self._in_turns(list(map(to_tensor, batch)) for batch in batches)))
        images = self._in_turns(map(to_images, batches))
        return images if output == "iterator" else list(images)

    def _in_turns(self, batches: Iterator[list[Any]]) -> Iterator[Any]:
        """Yield the items of each batch. It is drawn under the lock, and handed out without it."""
        while True:
            with self._lock:
                batch = next(batches, None)
            if batch is None:
                return
            yield from batch

    def _give_notices(self, request: Request) -> None:
        control_net = self.model.control_net if request.control_pictures else None
        notices = (
            *chain(*map(habit_notices, {*request.prompts, request.negative_prompt})),
            request.frame.notice
            and f"{request.frame.notice} With trained_size (--trained-size) it draws at a trained size, then resizes.",
            request.refinement.frame.notice if request.refinement else None,
            idle_variation_notice(request.seeds),
            check_control_net(control_net, self.model.denoiser) if control_net else None,
        )
        for notice in filter(None, notices):
            self._say_once(notice)
        if request.negative_prompt and not self.is_sprint and request.guidance <= 1:
            log.warning("The guidance is not above 1, so the negative prompt is ignored")
        if any(photo.mask and masks.is_empty(photo.mask.values) for photo in set(request.photos or ())):
            log.warning("The mask has no white and no hole, so nothing is repainted")

    @torch.inference_mode()
    def _draw(self, request: Request, loras: Sequence[Lora], report: Progress, decodes: bool) -> Batches:
        """Yield a pass's pictures or latents, on the device. One that is not finite is an error within its batch."""

        def progress(stage: str, fraction: float) -> None:
            report(stage, fraction)
            denoiser.use_loras(loras)  # Another call may have had a turn, in `report` or between two batches.

        def on_step(pictures: range, step: int, *_: Tensor) -> None:
            progress("sample", (step + 1) / (len(request.sigmas) - 1))

        denoiser, *others = self.model.runners
        require_unchanged(file for runner in self.model.runners for file in runner.mapped_files)
        denoiser.prepare(*others)
        checks = FiniteChecks()
        job = self._job(request, checks, progress)
        decode = partial(
            self._decode,
            tile_size=request.tile_size,
            wrap=request.wrap,
            checks=checks,
            progress=partial(progress, "decode"),
        )
        if decodes and request.source_prompts:
            yield decode(job.start[:1])
        for _, latents in engine.run(denoiser, job, on_step):
            checks.add(denoiser, latents)
            if decodes:
                yield decode(latents)
            else:
                checks.settle()
                yield [latents]

    @torch.inference_mode()
    def _decode(
        self,
        latents: Tensor,
        tile_size: int | None,
        wrap: Wrap,
        checks: FiniteChecks,
        progress: inference.Progress | None = None,
    ) -> Iterator[Tensor]:
        for image in inference.decode(self.model.vae, latents / LATENT_SCALE, tile_size, progress, wrap):
            checks.add(self.model.vae, image)
            yield image
        checks.settle()

    def _job(self, request: Request, checks: FiniteChecks, progress: Progress) -> engine.Job:
        """Encode a request's pictures. Its prompts are encoded when their batch has its turn."""
        vae = self.model.vae

        def encode(source: Source) -> Tensor:
            signed = upload(source.pixels, vae.device) * 2 - 1
            latent = inference.encode(vae, signed, request.tile_size, partial(progress, "encode"), request.wrap)
            checks.add(vae, latent)
            return latent.float() * LATENT_SCALE

        start, mask = passes.start_of(request, encode, vae.network.latent_channels)
        controls = []
        if self.model.control_net and request.control_strength:
            hints = torch.cat(passes.each_once(encode, request.control_pictures))
            controls.append(Control(self.model.control_net, hints, request.control_strength))
        return engine.Job(
            start=start,
            sigmas=request.sigmas,
            seeds=request.seeds,
            prompts=partial(self._encode_prompts, request=request, checks=checks, progress=progress),
            guidance=request.guidance,
            negative_scale=request.negative_scale,
            mask=mask,
            wrap=request.wrap,
            controls=controls,
            edit_scale=request.edit_scale if request.source_prompts else None,
        )

    def _encode_prompts(
        self, pictures: range, request: Request, checks: FiniteChecks, progress: Progress
    ) -> engine.Prompts:
        def encode(texts: Sequence[str], instruction: str = request.instruction) -> list[Tensor]:
            tokens = {text: prompts.tokenize(self.model.tokenizer, text, instruction) for text in set(texts)}
            encoded = prompts.encode(self.model.gemma, [tokens[text] for text in texts])
            checks.add(self.model.gemma, torch.cat(encoded))
            return encoded

        progress("prompt", 0)
        places = slice(pictures.start, pictures.stop)
        encoded = encode([*request.prompts[places], *(request.source_prompts or ())[places]])
        negative = []
        if request.negative_scale > 1 or (not self.is_sprint and request.guidance > 1):
            negative = encode([request.negative_prompt], request.instruction if self.is_sprint else "")
        progress("prompt", 1)
        progress("sample", 0)
        return engine.Prompts(encoded[: len(pictures)], negative * len(pictures), source=encoded[len(pictures) :])


def _ignored_settings(settings: Settings, is_sprint: bool) -> Iterator[str]:
    """Yield a notice for each setting that was given and has no effect."""
    for name, value, needed, given in (
        ("variation seed", settings.variation_seed, "variation strength", settings.variation_strength),
        ("negative scale", settings.negative_scale, "negative prompt", settings.negative_prompt or None),
        ("control strength", settings.control_strength, "control image", settings.control_image),
        ("mask padding", settings.mask_padding, "mask", settings.mask),
        ("edit scale", settings.edit_scale, "source prompt", settings.source_prompt),
    ):
        if value is not None and given is None:
            yield f"The {name} is ignored, as there is no {needed}."
    if settings.source_prompt is not None and 0 in (settings.strength, settings.edit_scale):
        yield passes.IDLE_EDIT
    if settings.mask is not None and settings.mask_padding is not None and settings.seamless not in (None, "off"):
        yield "The mask padding is ignored, as a seamless picture is drawn whole."
    if settings.negative_scale is not None and not is_sprint:
        yield "The negative scale is Sprint's, so it is ignored. Plain Sana's is its guidance."
    if settings.cfg_scale not in (None, 1) and is_sprint:
        yield "Sprint has no classifier-free guidance, so --cfg-scale is ignored; use --guidance"
