"""The Python API: load a pipeline, call it, get pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from . import limits
from .autoencoder import inference
from .errors import SanaError, log
from .files.versions import require_unchanged
from .loading import Location, Loras, load_model, read_loras
from .models.autoencoder import LATENT_SCALE, Autoencoder
from .models.conditioning import Conditioning
from .models.control_net import ControlNet
from .models.denoiser import Denoiser
from .models.gemma import Gemma
from .models.network import FiniteChecks, Network
from .pictures import fitting
from .pictures.reading import Picture
from .pictures.sizes import untrained_area_notice
from .pictures.transfer import from_signed, to_images
from .request import Request, Source
from .runtime.devices import lock_for, upload
from .sampling import engine, masks
from .sampling.control import Control
from .sampling.noise import idle_variation_notice
from .sampling.samplers import sampler_for
from .sampling.schedule import DEFAULT_GUIDANCE
from .text.instruction import INSTRUCTION
from .text.prompt import encode_prompts
from .text.tokenizer import Tokenizer
from .weights.chosen_loras import ChosenLoras
from .weights.lora import Lora

Progress = Callable[[str, float], None]


class Pipeline:
    """Sana from prompt to pictures. Make one with `Pipeline.load`. Calls from several threads take turns."""

    def __init__(
        self,
        denoiser: Denoiser,
        gemma: Gemma,
        tokenizer: Tokenizer,
        vae: Autoencoder,
        control_net: ControlNet | None = None,
    ) -> None:
        self._denoiser, self._gemma, self._tokenizer, self._vae = denoiser, gemma, tokenizer, vae
        self._control_net = control_net
        self._loras, self._lock = ChosenLoras(denoiser.loras), lock_for(denoiser.device)
        self._notices_given: set[str] = set()

    @classmethod
    def load(
        cls,
        model: Location = None,
        *,
        denoiser: Location = None,
        text_encoder: Location = None,
        vae: Location = None,
        tokenizer: Location = None,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        loras: Loras = (),
        native_side: int | None = None,
        mmap: bool = False,
        offload: bool = False,
        control_net: Location = None,
    ) -> "Pipeline":
        """Load from a folder or file that holds the whole model, from a path for each component, or from a mix.

        `native_side` is the side in pixels that a plain Sana was trained on, for files that do not say.
        With `mmap`, the weights stay in their files, which must not change. With `offload`, none stays on the GPU.
        A `control_net` acts in the calls that give a `control_image`.
        """
        paths: dict[str, Any] = {"denoiser": denoiser, "text_encoder": text_encoder, "vae": vae, "tokenizer": tokenizer}
        paths["control_net"] = control_net
        memory: dict[str, Any] = {"mmap": mmap, "offload": offload}
        return cls(
            *load_model(model, **paths, **memory, device=device, dtype=dtype, loras=loras, native_side=native_side)
        )

    @property
    def is_sprint(self) -> bool:
        return self._denoiser.sizes.is_sprint

    def use_loras(self, loras: Loras) -> None:
        """Put these LoRAs, each a file or a file and its strength, in the place of those in use.

        A call that was made before keeps its own, and so does another thread that has chosen some.
        """
        with self._lock:  # Their shapes are checked against weights that a call may be moving.
            self._loras.set(read_loras(self._denoiser, loras))

    def __call__(
        self,
        prompt: str | Sequence[str],
        *,
        width: int | None = None,
        height: int | None = None,
        steps: int | None = None,
        guidance: float = DEFAULT_GUIDANCE,
        seed: int | Sequence[int] = 0,
        batch_size: int = 1,
        image: Picture | Sequence[Picture] | None = None,
        strength: float | None = None,
        angles: Sequence[float] | None = None,
        negative_prompt: str = "",
        instruction: str = INSTRUCTION,
        progress: Progress | None = None,
        mask: Picture | Sequence[Picture] | None = None,
        trained_size: bool = False,
        tile_size: int | None = None,
        output: Literal["pil", "tensor", "iterator"] = "pil",
        negative_scale: float | None = None,
        variation_seed: int | Sequence[int] | None = None,
        variation_strength: float | None = None,
        control_image: Picture | Sequence[Picture] | None = None,
        control_strength: float | None = None,
    ) -> Any:
        """`batch_size` pictures for each prompt. Picture i has the seed `seed + i`, unless each is given its own.

        The size defaults to the model's, or to that of `image`; `strength` (default 0.75) is how far to move from that.
        Only the white of `mask`, or its hole, is repainted. `trained_size` draws at a trained size, and then resizes.
        Sprint takes 2 steps by default, and plain Sana 20. `(word:1.3)` in a prompt gives those words more weight.
        `negative_scale` (default 5) steers Sprint away from `negative_prompt`, and `guidance` steers plain Sana.
        With a `variation_strength`, a prompt's pictures share one seed, and each turns towards `variation_seed + i`.
        `control_strength` (default 1) is how closely the ControlNet follows `control_image`.
        `angles` replaces the schedule of `steps`. `progress` gets a stage's name and the share of it that is done.
        `tile_size` holds the autoencoder to the memory of a picture with such sides.
        The result is a list of PIL images, or with `output="tensor"` floats (pictures, height, width, 3) on the CPU.
        With `output="iterator"` the images are drawn as they are asked for, a few at a time.
        """
        loras = self._loras.get()
        request = Request.checked(
            prompt, width=width, height=height, steps=steps, guidance=guidance, seed=seed, batch_size=batch_size,
            image=image, mask=mask, strength=strength, angles=angles, negative_prompt=negative_prompt,
            trained_size=trained_size, negative_scale=negative_scale, variation_seed=variation_seed,
            variation_strength=variation_strength, control_image=control_image, control_strength=control_strength,
            model=self._denoiser.sizes, device=self._vae.device,
        )  # fmt: skip
        if not isinstance(output, str) or output not in ("pil", "tensor", "iterator"):
            raise SanaError(f"output cannot be {output!r}; use 'pil', 'tensor' or 'iterator'")
        if not (progress is None or callable(progress)):
            raise SanaError(f"progress must be a function of a stage and a share, not {type(progress).__name__}")
        if tile_size is not None:
            tile_size = limits.check_whole("tile size", tile_size, limits.CELL, limits.MAX_SIDE)
        if control_image is not None and self._control_net is None:
            raise SanaError("a control image needs a ControlNet; load one with control_net (--control-net)")
        for name, value, needed, given in (
            ("variation seed", variation_seed, "variation strength", variation_strength),
            ("negative scale", negative_scale, "negative prompt", request.negative_prompt or None),
            ("control strength", control_strength, "control image", control_image),
        ):
            if value is not None and given is None:
                self._say_once(f"The {name} is ignored, as there is no {needed}.")
        if negative_scale is not None and not self.is_sprint:
            self._say_once("The negative scale is Sprint's, so it is ignored. Plain Sana's is its guidance.")
        if request.needs_a_model:
            self._give_notices(request)
            batches = self._draw(request, loras, instruction, tile_size, progress or (lambda *_: None))
        else:
            batches = ([source.pixels] for source in request.sources or ())
        if output == "tensor":
            return torch.cat(list(self._in_turns([picture.cpu() for picture in batch] for batch in batches)))
        images = self._in_turns(map(to_images, batches))
        return images if output == "iterator" else list(images)

    def _in_turns(self, batches: Iterator[list[Any]]) -> Iterator[Any]:
        """Each batch is drawn under the lock, and handed out without it."""
        while True:
            with self._lock:
                batch = next(batches, None)
            if batch is None:
                return
            yield from batch

    @property
    def _networks(self) -> list[Network]:
        return [each for each in (self._denoiser, self._gemma, self._vae, self._control_net) if each is not None]

    def _prepare(self) -> None:
        for network in self._networks:
            require_unchanged(network.mapped_files)
        first, *others = self._networks
        first.prepare(*others)

    def _has_classifier_free_guidance(self, request: Request) -> bool:
        return not self.is_sprint and request.guidance > 1

    def _say_once(self, notice: str) -> None:
        if notice not in self._notices_given:
            self._notices_given.add(notice)
            log.warning("%s", notice)

    def _give_notices(self, request: Request) -> None:
        if request.negative_prompt and not self.is_sprint and request.guidance <= 1:
            log.warning("The guidance is not above 1, so the negative prompt is ignored")
        if notice := untrained_area_notice(*request.drawn_size, self._denoiser.sizes.native_side):
            self._say_once(f"{notice} With trained_size (--trained-size) it draws at a trained size, then resizes.")
        if notice := idle_variation_notice(request.seeds):
            self._say_once(notice)
        if request.control_pictures and self._control_net and (notice := self._control_net.check_fits(self._denoiser)):
            self._say_once(notice)
        if any(source.mask is not None and masks.is_empty(source.mask) for source in set(request.sources or ())):
            log.warning("The mask has no white and no hole, so nothing is repainted")

    @torch.inference_mode()
    def _draw(
        self, request: Request, loras: Sequence[Lora], instruction: str, tile_size: int | None, progress: Progress
    ) -> Iterator[Iterable[Tensor]]:
        """Batches of pictures from 0 to 1, on the device. One that is not finite is an error before its batch ends."""
        self._denoiser.use_loras(loras)
        self._prepare()
        checks, device = FiniteChecks(), self._denoiser.device
        start, mask = self._start(request, tile_size, checks, progress)
        batch_size = self._denoiser.pictures_at_once(start, len(request.seeds))
        hints = self._hints(request, tile_size, checks, progress)
        if self._has_classifier_free_guidance(request):
            batch_size = max(1, batch_size // 2)
        for batch in engine.batches(start, mask, request.levels, request.seeds, batch_size):
            progress("prompt", 0)
            conditioning = self._conditioning(request, batch.pictures, instruction)
            checks.add(self._gemma, conditioning.text)
            progress("prompt", 1)
            controls = []
            if hints is not None and self._control_net is not None:
                controls.append(Control(self._control_net, batch.rows_of(hints), request.control_strength))
            self._denoiser.use_loras(loras)  # Another call may have had a turn since the last batch.
            latents = self._sample(batch.on(device), conditioning, controls, progress)
            checks.add(self._denoiser, latents)
            decoded = inference.decode(self._vae, latents / LATENT_SCALE, tile_size, partial(progress, "decode"))
            yield self._checked(decoded, batch.pictures, request, checks)

    @torch.inference_mode()
    def _checked(
        self, decoded: Iterator[Tensor], places: range, request: Request, checks: FiniteChecks
    ) -> Iterator[Tensor]:
        for place, picture in zip(places, decoded, strict=True):
            checks.add(self._vae, picture)
            yield _finished(picture, request, place)
        checks.settle()

    def _start(
        self, request: Request, tile_size: int | None, checks: FiniteChecks, progress: Progress
    ) -> tuple[Tensor, Tensor | None]:
        """The latents to start from, and the masks in cells."""
        grid = [side // limits.CELL for side in reversed(request.drawn_size)]
        if request.sources is None:
            return engine.blank(self._denoiser.sizes.latent_channels, *grid), None
        latents = self._encoded(request.sources, request, tile_size, checks, progress)
        cells = {
            each: masks.to_cells(each.mask[..., 0], grid) for each in set(request.sources) if each.mask is not None
        }
        return latents, torch.cat([cells[source] for source in request.sources]) if cells else None

    def _hints(
        self, request: Request, tile_size: int | None, checks: FiniteChecks, progress: Progress
    ) -> Tensor | None:
        if request.control_pictures is None or request.control_strength == 0:
            return None
        return self._encoded(request.control_pictures, request, tile_size, checks, progress)

    def _encoded(
        self, sources: list[Source], request: Request, tile_size: int | None, checks: FiniteChecks, progress: Progress
    ) -> Tensor:
        """In the sampler's scale. A picture that several share is encoded once."""
        latents = {}
        for source in dict.fromkeys(sources):
            signed = upload(fitting.stretch(source.pixels, *request.drawn_size), self._vae.device) * 2 - 1
            latent = inference.encode(self._vae, signed, tile_size, partial(progress, "encode"))
            latents[source] = latent.float() * LATENT_SCALE
            checks.add(self._vae, latent)
        return torch.cat([latents[source] for source in sources])

    def _conditioning(self, request: Request, places: Iterable[int], instruction: str) -> Conditioning:
        prompts = [(request.prompts[place], instruction) for place in places]
        if self._has_classifier_free_guidance(request):
            prompts += [(request.negative_prompt, "")] * len(prompts)
        text, lengths = encode_prompts(self._gemma, self._tokenizer, prompts)
        conditioning = Conditioning.of(text, request.guidance, lengths)
        if self.is_sprint and request.negative_prompt.strip() and request.negative_scale > 1:
            negative, _ = encode_prompts(self._gemma, self._tokenizer, [(request.negative_prompt, instruction)])
            return conditioning.away_from(negative, request.negative_scale)
        return conditioning

    def _sample(
        self, batch: engine.Batch, conditioning: Conditioning, controls: Sequence[Control], progress: Progress
    ) -> Tensor:
        steps = len(batch.levels) - 1
        denoise = engine.guided(self._denoiser, conditioning, batch.levels, controls)
        progress("sample", 0)
        sampler = sampler_for(self._denoiser.sizes)
        return batch.sample(sampler, denoise, lambda step, *_: progress("sample", (step + 1) / steps))


def _finished(picture: Tensor, request: Request, place: int) -> Tensor:
    """A decoded picture at the size that was asked for, over what the mask keeps."""
    if request.sources is None:
        return from_signed(fitting.cover(picture, *request.size))
    source = request.sources[place]
    pixels = fitting.stretch(from_signed(picture), *request.size)  # back over its source, edge to edge
    if source.mask is None:
        return pixels
    return torch.lerp(upload(source.pixels, pixels.device), pixels, upload(source.mask, pixels.device))
