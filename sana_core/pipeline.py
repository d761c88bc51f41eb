"""The Python API: load a pipeline, call it, get pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from . import limits
from .autoencoder import inference
from .errors import SanaError, log
from .loading import Location, Loras, load_model, read_loras
from .models.autoencoder import LATENT_SCALE, Autoencoder
from .models.denoiser import Conditioning, Denoiser
from .models.gemma import Gemma
from .models.network import FiniteChecks
from .pictures import fitting
from .pictures.reading import Picture
from .pictures.sizes import untrained_area_notice
from .pictures.transfer import from_signed, to_images
from .request import Request
from .runtime.devices import upload
from .sampling import engine, masks
from .sampling.samplers import sampler_for
from .sampling.schedule import DEFAULT_GUIDANCE
from .text.instruction import INSTRUCTION
from .text.prompt import encode_prompts
from .text.tokenizer import Tokenizer
from .weights.versions import require_unchanged

Progress = Callable[[str, float], None]


class Pipeline:
    """Sana from prompt to pictures. Make one with `Pipeline.load`, and call it from one thread at a time."""

    def __init__(self, denoiser: Denoiser, gemma: Gemma, tokenizer: Tokenizer, vae: Autoencoder) -> None:
        self._denoiser, self._gemma, self._tokenizer, self._vae = denoiser, gemma, tokenizer, vae
        self._size_notices: set[str] = set()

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
        mmap: bool = True,
        offload: bool = False,
    ) -> "Pipeline":
        """Load from a folder or file that holds the whole model, from a path for each component, or from a mix.

        `native_side` is the side in pixels that a plain Sana was trained on, for files that do not say.
        Without `mmap`, files are copied into memory. With `offload`, no large weight stays on the GPU.
        """
        paths: dict[str, Any] = {"denoiser": denoiser, "text_encoder": text_encoder, "vae": vae, "tokenizer": tokenizer}
        memory: dict[str, Any] = {"mmap": mmap, "offload": offload}
        return cls(
            *load_model(model, **paths, **memory, device=device, dtype=dtype, loras=loras, native_side=native_side)
        )

    @property
    def is_sprint(self) -> bool:
        return self._denoiser.sizes.is_sprint

    def use_loras(self, loras: Loras) -> None:
        """Put these LoRAs, each a file or a file and its strength, in the place of those in use."""
        self._denoiser.use_loras(read_loras(self._denoiser, loras))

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
        output: Literal["pil", "tensor"] = "pil",
    ) -> Any:
        """`batch_size` pictures for each prompt. Picture i has the seed `seed + i`, unless each is given its own.

        The size defaults to the model's, or to that of `image`; `strength` (default 0.75) is how far to move from that.
        Only what is white in `mask` is repainted. `trained_size` draws at the nearest trained size, and then resizes.
        Sprint takes 2 steps by default. Plain Sana takes 20, and `guidance` steers it away from `negative_prompt`.
        `angles` replaces the schedule of `steps`. `progress` gets a stage's name and the share of it that is done.
        `tile_size` holds the autoencoder to the memory of a picture with such sides.
        The result is a list of PIL images, or with `output="tensor"` floats (pictures, height, width, 3) on the CPU.
        """
        request = Request.checked(
            prompt, width=width, height=height, steps=steps, guidance=guidance, seed=seed, batch_size=batch_size,
            image=image, mask=mask, strength=strength, angles=angles, negative_prompt=negative_prompt,
            trained_size=trained_size, model=self._denoiser.sizes,
        )  # fmt: skip
        if not isinstance(output, str) or output not in ("pil", "tensor"):
            raise SanaError(f"output cannot be {output!r}; use 'pil' or 'tensor'")
        if not (progress is None or callable(progress)):
            raise SanaError(f"progress must be a function of a stage and a share, not {type(progress).__name__}")
        if tile_size is not None:
            tile_size = limits.check_whole("tile size", tile_size, limits.CELL, limits.MAX_SIDE)
        if request.needs_a_model:
            self._prepare()
            self._give_notices(request)
            pictures = self._draw(request, instruction, tile_size, progress or (lambda *_: None))
        else:
            pictures = (source.pixels for source in request.sources or ())
        return torch.cat([each.cpu() for each in pictures]) if output == "tensor" else to_images(pictures)

    def _prepare(self) -> None:
        for network in (self._denoiser, self._gemma, self._vae):
            require_unchanged(network.sources)
            network.prepare()
        for lora in self._denoiser.loras:
            require_unchanged(lora.sources)

    def _uses_negative(self, request: Request) -> bool:
        return not self.is_sprint and request.guidance > 1

    def _give_notices(self, request: Request) -> None:
        if request.negative_prompt and not self._uses_negative(request):
            cause = "Sprint takes no negative prompt" if self.is_sprint else "The guidance is not above 1"
            log.warning("%s, so the negative prompt is ignored", cause)
        notice = untrained_area_notice(*request.drawn_size, self._denoiser.sizes.native_side)
        if notice and notice not in self._size_notices:
            self._size_notices.add(notice)
            log.warning("%s With trained_size (--trained-size) it draws at a trained size, then resizes.", notice)
        if any(source.mask is not None and not source.mask.any() for source in set(request.sources or ())):
            log.warning("The mask has no white, so nothing is repainted")

    @torch.inference_mode()
    def _draw(self, request: Request, instruction: str, tile_size: int | None, progress: Progress) -> Iterator[Tensor]:
        """Each picture from 0 to 1, on the device. One that is not finite is an error before the last is through."""
        checks, device = FiniteChecks(), self._denoiser.device
        start, mask = self._start(request, tile_size, checks, progress)
        batch_size = self._denoiser.pictures_at_once(start, len(request.seeds))
        if self._uses_negative(request):
            batch_size = max(1, batch_size // 2)
        for batch in engine.batches(start, mask, request.levels, request.seeds, batch_size, device):
            progress("prompt", 0)
            conditioning = self._conditioning(request, batch.pictures, instruction)
            checks.add(self._gemma, conditioning.text)
            progress("prompt", 1)
            latents = self._sample(batch, conditioning, progress)
            checks.add(self._denoiser, latents)
            decoded = inference.decode(self._vae, latents / LATENT_SCALE, tile_size, partial(progress, "decode"))
            for place, picture in zip(batch.pictures, decoded, strict=True):
                checks.add(self._vae, picture)
                yield _finished(picture, request, place)
            checks.settle()

    def _start(
        self, request: Request, tile_size: int | None, checks: FiniteChecks, progress: Progress
    ) -> tuple[Tensor, Tensor | None]:
        """The latents to start from, and the masks in cells."""
        grid = [side // limits.CELL for side in reversed(request.drawn_size)]
        if request.sources is None:
            return torch.zeros(1, self._denoiser.sizes.latent_channels, *grid), None
        latents, cells = {}, {}
        for source in dict.fromkeys(request.sources):
            signed = upload(fitting.stretch(source.pixels, *request.drawn_size), self._vae.device) * 2 - 1
            latent = inference.encode(self._vae, signed, tile_size, partial(progress, "encode"))
            latents[source] = latent.float() * LATENT_SCALE
            checks.add(self._vae, latent)
            if source.mask is not None:
                cells[source] = masks.to_cells(source.mask[..., 0], grid)
        mask = torch.cat([cells[source] for source in request.sources]) if cells else None
        return torch.cat([latents[source] for source in request.sources]), mask

    def _conditioning(self, request: Request, places: Iterable[int], instruction: str) -> Conditioning:
        prompts = [(request.prompts[place], instruction) for place in places]
        if self._uses_negative(request):
            prompts += [(request.negative_prompt, "")] * len(prompts)
        text, lengths = encode_prompts(self._gemma, self._tokenizer, prompts)
        return Conditioning.of(text, request.guidance, lengths)

    def _sample(self, batch: engine.Batch, conditioning: Conditioning, progress: Progress) -> Tensor:
        steps = len(batch.levels) - 1
        denoise = engine.guided(self._denoiser, conditioning, batch.levels)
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
