"""The Python API: load a pipeline, call it, get pictures."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from . import codec, images, scm
from . import prompt as prompting
from .devices import choose_device, choose_dtype, upload
from .errors import SanaError
from .instruction import INSTRUCTION
from .limits import CELL
from .loading import build_autoencoder, build_denoiser, build_gemma
from .models.dcae import LATENT_SCALE, Autoencoder
from .models.denoiser import Denoiser
from .models.gemma import Gemma
from .models.network import finite_flag, require_finite
from .parts import Part
from .request import Request
from .schedule import DEFAULT_GUIDANCE, DEFAULT_STEPS
from .tokenizer import Tokenizer, find_tokenizer
from .weights.folders import open_part

Location = str | Path | None
Progress = Callable[[str, float], None]


class Pipeline:
    """Sana Sprint from prompt to pictures. Make one with `Pipeline.load`, and call it from one thread at a time."""

    def __init__(self, denoiser: Denoiser, gemma: Gemma, tokenizer: Tokenizer, vae: Autoencoder) -> None:
        self._denoiser, self._gemma, self._tokenizer, self._vae = denoiser, gemma, tokenizer, vae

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
    ) -> "Pipeline":
        """Load from a folder that holds all parts, from a file or folder for each part, or from a mix of the two."""
        target = choose_device(device)
        dtypes = {part: choose_dtype(part, target, dtype) for part in Part}
        if model is not None and not Path(model).is_dir():
            raise SanaError(f"{model}: is not a folder; give a Diffusers folder, a folder of GGUF files, or each part")
        files = {}
        for part, own in ((Part.DENOISER, denoiser), (Part.GEMMA, text_encoder), (Part.VAE, vae)):
            location = model if own is None else own
            if location is None:
                raise SanaError(f"no {part.label} was given; name its file ({part.flag}) or a model folder (--model)")
            files[part] = open_part(location, part)

        built_denoiser = build_denoiser(files[Part.DENOISER], dtypes[Part.DENOISER])
        gemma = build_gemma(files[Part.GEMMA], dtypes[Part.GEMMA])
        autoencoder = build_autoencoder(files[Part.VAE], dtypes[Part.VAE])
        sizes = built_denoiser.sizes
        for part, has, needs in (
            (Part.GEMMA, gemma.sizes.width, sizes.text_width),
            (Part.VAE, autoencoder.sizes.latent_channels, sizes.latent_channels),
        ):
            if has != needs:
                raise files[part].error(
                    f"gives {has} channels and the denoiser takes {needs}; use its own {part.label}"
                )
        with ThreadPoolExecutor(1) as pool:  # reading the tokenizer takes as long as moving the weights
            found = pool.submit(find_tokenizer, files[Part.GEMMA], tokenizer)
            for network in (built_denoiser, gemma, autoencoder):
                network.to(target)
            return cls(built_denoiser, gemma, found.result(), autoencoder)

    def __call__(
        self,
        prompt: str | Sequence[str],
        *,
        width: int | None = None,
        height: int | None = None,
        steps: int = DEFAULT_STEPS,
        guidance: float = DEFAULT_GUIDANCE,
        seed: int | Sequence[int] = 0,
        batch_size: int = 1,
        image: Image.Image | None = None,
        strength: float | None = None,
        angles: Sequence[float] | None = None,
        instruction: str = INSTRUCTION,
        progress: Progress | None = None,
    ) -> list[Image.Image]:
        """`batch_size` pictures for each prompt. Picture i has the seed `seed + i`, unless each is given its own.

        The size defaults to 1024 px, or to that of `image`. `strength` (default 0.75) is how far to move from `image`.
        `angles` replaces the schedule of `steps`. `progress` gets a stage's name and the share of it that is done.
        """
        request = Request.checked(
            prompt, width=width, height=height, steps=steps, guidance=guidance, seed=seed, batch_size=batch_size,
            image=image, strength=strength, angles=angles,
        )  # fmt: skip
        return request.unchanged_input() or self._draw(request, instruction, progress or (lambda *_: None))

    @torch.inference_mode()
    def _draw(self, request: Request, instruction: str, progress: Progress) -> list[Image.Image]:
        checks = _Checks()
        start = self._start(request, checks, progress)
        pictures: list[Image.Image] = []
        room = self._denoiser.pictures_at_once(start[0, 0].numel(), start.device) if len(request.prompts) > 1 else 1
        for first in range(0, len(request.prompts), room):
            share = slice(first, first + room)
            progress("prompt", 0)
            text, lengths = self._encode_prompts(request.prompts[share], instruction)
            checks.add(text, Part.GEMMA)
            progress("prompt", 1)
            latents = self._sample(request, request.seeds[share], start, text, lengths, progress)
            checks.add(latents, Part.DENOISER)
            pictures += self._decode(latents, checks, progress)
        return pictures

    def _start(self, request: Request, checks: "_Checks", progress: Progress) -> Tensor:
        device = self._denoiser.device
        if request.pixels is None:
            cells = (request.height // CELL, request.width // CELL)
            return torch.zeros(1, self._denoiser.sizes.latent_channels, *cells, device=device)
        signed = upload(request.pixels, device) * 2 - 1
        latent = codec.encode(self._vae, signed, progress=partial(progress, "encode")).float() * LATENT_SCALE
        checks.add(latent, Part.VAE)
        return latent

    def _encode_prompts(self, prompts: Sequence[str], instruction: str) -> tuple[Tensor, Tensor]:
        tokens = {each: prompting.tokenize(self._tokenizer, each, instruction) for each in dict.fromkeys(prompts)}
        return prompting.encode(self._gemma, [tokens[each] for each in prompts])

    def _sample(
        self, request: Request, seeds: Sequence[int], start: Tensor, text: Tensor, lengths: Tensor, progress: Progress
    ) -> Tensor:
        levels, noise = request.levels, scm.Noise(seeds)
        guidance = start.new_full((len(seeds),), request.guidance)

        def denoise(noisy: Tensor, step: int) -> Tensor:
            progress("sample", step / (len(levels) - 1))
            return self._denoiser.denoise(noisy, torch.full_like(guidance, levels[step]), guidance, text, lengths)

        latents = scm.sample(
            denoise, scm.add_noise(start.expand(len(seeds), -1, -1, -1), levels[0], noise), levels, noise
        )
        progress("sample", 1)
        return latents

    def _decode(self, latents: Tensor, checks: "_Checks", progress: Progress) -> list[Image.Image]:
        pictures, arriving = [], None
        for picture in codec.decode(self._vae, latents / LATENT_SCALE, progress=partial(progress, "decode")):
            checks.add(picture, Part.VAE)
            previous, arriving = arriving, images.Arriving(images.from_signed(picture))
            if previous:
                pictures.append(previous.image())
        assert arriving is not None
        pictures.append(arriving.image())
        checks.settle()
        return pictures


class _Checks:
    """Finiteness checks. On a GPU they wait until the end, so that queueing the next stage need not wait for them."""

    def __init__(self) -> None:
        self._pending: list[tuple[Tensor, Part]] = []

    def add(self, tensor: Tensor, part: Part) -> None:
        self._pending.append((finite_flag(tensor), part))
        if not tensor.is_cuda:
            self.settle()

    def settle(self) -> None:
        while self._pending:
            require_finite(*self._pending.pop(0))
