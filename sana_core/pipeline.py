"""The Python API: load a pipeline, call it, get pictures."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from .autoencoder import inference
from .errors import SanaError, log
from .limits import CELL
from .models.building import build_autoencoder, build_denoiser, build_gemma
from .models.dcae import LATENT_SCALE, Autoencoder
from .models.denoiser import Denoiser
from .models.gemma import Gemma
from .models.network import finite_flag, require_finite
from .pictures import images
from .request import Request
from .runtime.devices import choose_device, choose_dtype, upload
from .sampling import euler, scm
from .sampling.schedule import DEFAULT_GUIDANCE
from .text import prompt as prompting
from .text.instruction import INSTRUCTION
from .text.tokenizer import Tokenizer, find_tokenizer
from .weights.components import Component
from .weights.folders import open_component
from .weights.lora import read_lora

Location = str | Path | None
Loras = Sequence[str | Path | tuple[str | Path, float]]
Progress = Callable[[str, float], None]


class Pipeline:
    """Sana from prompt to pictures. Make one with `Pipeline.load`, and call it from one thread at a time."""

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
        loras: Loras = (),
        native_side: int | None = None,
    ) -> "Pipeline":
        """Load from a folder that holds all parts, from a file or folder for each component, or from a mix of the two.

        `native_side` is the side in pixels that a plain Sana was trained on, for files that do not say.
        """
        target = choose_device(device)
        dtypes = {component: choose_dtype(component, target, dtype) for component in Component}
        if model is not None and not os.path.isdir(model):
            raise SanaError(f"{model}: is not a folder; give a Diffusers folder, a folder of GGUF files, or each part")
        files = {}
        for component, own in ((Component.DENOISER, denoiser), (Component.GEMMA, text_encoder), (Component.VAE, vae)):
            location = model if own is None else own
            if location is None:
                raise SanaError(
                    f"no {component.label} was given; name its file ({component.flag}) or a model folder (--model)"
                )
            files[component] = open_component(location, component)

        built_denoiser = build_denoiser(files[Component.DENOISER], dtypes[Component.DENOISER], native_side)
        _use_loras(built_denoiser, loras)
        gemma = build_gemma(files[Component.GEMMA], dtypes[Component.GEMMA])
        autoencoder = build_autoencoder(files[Component.VAE], dtypes[Component.VAE])
        sizes = built_denoiser.sizes
        for component, has, needs in (
            (Component.GEMMA, gemma.sizes.width, sizes.text_width),
            (Component.VAE, autoencoder.sizes.latent_channels, sizes.latent_channels),
        ):
            if has != needs:
                raise files[component].error(
                    f"gives {has} channels and the denoiser takes {needs}; use its own {component.label}"
                )
        with ThreadPoolExecutor(1) as pool:  # reading the tokenizer takes as long as moving the weights
            found = pool.submit(find_tokenizer, files[Component.GEMMA], tokenizer)
            for network in (built_denoiser, gemma, autoencoder):
                network.place(target)
            return cls(built_denoiser, gemma, found.result(), autoencoder)

    @property
    def is_sprint(self) -> bool:
        return self._denoiser.sizes.is_sprint

    def use_loras(self, loras: Loras) -> None:
        """Put these LoRAs, each a file or a file and its strength, in the place of those in use."""
        _use_loras(self._denoiser, loras)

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
        image: Image.Image | None = None,
        strength: float | None = None,
        angles: Sequence[float] | None = None,
        negative_prompt: str = "",
        instruction: str = INSTRUCTION,
        progress: Progress | None = None,
    ) -> list[Image.Image]:
        """`batch_size` pictures for each prompt. Picture i has the seed `seed + i`, unless each is given its own.

        The size defaults to the model's, or to that of `image`; `strength` (default 0.75) is how far to move from that.
        Sprint takes 2 steps by default. Plain Sana takes 20, and `guidance` steers it away from `negative_prompt`.
        `angles` replaces the schedule of `steps`. `progress` gets a stage's name and the share of it that is done.
        """
        request = Request.checked(
            prompt, width=width, height=height, steps=steps, guidance=guidance, seed=seed, batch_size=batch_size,
            image=image, strength=strength, angles=angles, negative_prompt=negative_prompt, model=self._denoiser.sizes,
        )  # fmt: skip
        if negative_prompt and not self._uses_negative(request):
            cause = "Sprint takes no negative prompt" if self.is_sprint else "The guidance is not above 1"
            log.warning("%s, so the negative prompt is ignored", cause)
        return request.unchanged_input() or self._draw(request, instruction, progress or (lambda *_: None))

    def _uses_negative(self, request: Request) -> bool:
        return not self.is_sprint and request.guidance > 1

    @torch.inference_mode()
    def _draw(self, request: Request, instruction: str, progress: Progress) -> list[Image.Image]:
        checks = _Checks()
        start = self._start(request, checks, progress)
        pictures: list[Image.Image] = []
        room = self._denoiser.pictures_at_once(start[0, 0].numel(), start.device) if len(request.prompts) > 1 else 1
        negative = request.negative_prompt if self._uses_negative(request) else None
        room = room if negative is None else max(1, room // 2)
        for first in range(0, len(request.prompts), room):
            share = slice(first, first + room)
            progress("prompt", 0)
            text, lengths = self._encode_prompts(request.prompts[share], instruction, negative)
            checks.add(text, Component.GEMMA)
            progress("prompt", 1)
            latents = self._sample(request, request.seeds[share], start, text, lengths, progress)
            checks.add(latents, Component.DENOISER)
            pictures += self._decode(latents, checks, progress)
        return pictures

    def _start(self, request: Request, checks: "_Checks", progress: Progress) -> Tensor:
        device = self._denoiser.device
        if request.pixels is None:
            cells = (request.height // CELL, request.width // CELL)
            return torch.zeros(1, self._denoiser.sizes.latent_channels, *cells, device=device)
        signed = upload(request.pixels, device) * 2 - 1
        latent = inference.encode(self._vae, signed, progress=partial(progress, "encode")).float() * LATENT_SCALE
        checks.add(latent, Component.VAE)
        return latent

    def _encode_prompts(
        self, prompts: Sequence[str], instruction: str, negative: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """The prompts, then `negative` once for each of them."""
        tokens = {each: prompting.tokenize(self._tokenizer, each, instruction) for each in dict.fromkeys(prompts)}
        against = [] if negative is None else [prompting.tokenize(self._tokenizer, negative, "")] * len(prompts)
        return prompting.encode(self._gemma, [tokens[each] for each in prompts] + against)

    def _sample(
        self, request: Request, seeds: Sequence[int], start: Tensor, text: Tensor, lengths: Tensor, progress: Progress
    ) -> Tensor:
        levels, noise = request.levels, scm.Noise(seeds)
        guidance = start.new_full((len(text),), request.guidance)

        def denoise(noisy: Tensor, step: int) -> Tensor:
            progress("sample", step / (len(levels) - 1))
            level = torch.full_like(guidance, levels[step])
            if len(text) == len(noisy):
                return self._denoiser.denoise(noisy, level, guidance, text, lengths)
            towards, away = self._denoiser.denoise(torch.cat([noisy, noisy]), level, guidance, text, lengths).chunk(2)
            return torch.lerp(away, towards, request.guidance)

        noisy = scm.add_noise(start.expand(len(seeds), -1, -1, -1), levels[0], noise)
        latents = scm.sample(denoise, noisy, levels, noise) if self.is_sprint else euler.sample(denoise, noisy, levels)
        progress("sample", 1)
        return latents

    def _decode(self, latents: Tensor, checks: "_Checks", progress: Progress) -> list[Image.Image]:
        pictures, arriving = [], None
        for picture in inference.decode(self._vae, latents / LATENT_SCALE, progress=partial(progress, "decode")):
            checks.add(picture, Component.VAE)
            previous, arriving = arriving, images.Arriving(images.from_signed(picture))
            if previous:
                pictures.append(previous.image())
        assert arriving is not None
        pictures.append(arriving.image())
        checks.settle()
        return pictures


def _use_loras(denoiser: Denoiser, loras: Loras) -> None:
    listed = [loras] if isinstance(loras, str | Path) else loras
    pairs = [(each, 1.0) if isinstance(each, str | Path) else each for each in listed]
    if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs):
        raise SanaError(f"loras is {loras!r}; give a list of files, or of (file, strength) pairs")
    denoiser.use_loras([read_lora(path, denoiser.weight_shapes(), strength) for path, strength in pairs])


class _Checks:
    """Finiteness checks. On a GPU they wait until the end, so that queueing the next stage need not wait for them."""

    def __init__(self) -> None:
        self._pending: list[tuple[Tensor, Component]] = []

    def add(self, tensor: Tensor, component: Component) -> None:
        self._pending.append((finite_flag(tensor), component))
        if not tensor.is_cuda:
            self.settle()

    def settle(self) -> None:
        while self._pending:
            require_finite(*self._pending.pop(0))
