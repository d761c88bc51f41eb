"""The models that can be asked for by name, and where their files come from. `pins.json` has revisions and hashes."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import SanaError
from ..weights.components import Component

DEFAULT_PACKAGE = "sprint-0.6b-gguf"
NAMES = (DEFAULT_PACKAGE, "sprint-0.6b", "sprint-1.6b", "mini")
QUANTS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "bf16")
BUNDLED = Path(__file__).parent.with_name("mini")
HUB = "https://huggingface.co"

_GGUF = "Ninnix96/Sana-Sprint-0.6B-1024px-GGUF"
_GEMMA_GGUF = "BafS/gemma-2-2b-it-Q4_K_M-GGUF"
_DIFFUSERS = "Efficient-Large-Model/Sana_Sprint_{}_1024px_diffusers"
_WEIGHTS = "diffusion_pytorch_model.safetensors"
_TOKENIZER = "tokenizer/tokenizer.json"
_SHARED_LICENCES = (
    "DC-AE: MIT",
    "Gemma 2: the Gemma Terms of Use (https://ai.google.dev/gemma/terms)"
    " and Prohibited Use Policy (https://ai.google.dev/gemma/prohibited_use_policy)",
)


@dataclass(frozen=True)
class File:
    component: Component
    repository: str | None  # None for a file that ships with this package
    path: str  # in the repository; for a file without a pin, the end of that path
    placed_name: str  # under the component's folder in ComfyUI
    revision: str = "main"
    size: int | None = None
    sha256: str | None = None
    is_optional: bool = False
    also_in: str | None = None  # a repository whose cached copy will do as well

    @property
    def is_tokenizer(self) -> bool:
        return self.path == _TOKENIZER

    @property
    def url(self) -> str:
        return f"{HUB}/{self.repository}/resolve/{self.revision}/{self.path}"


@dataclass(frozen=True)
class Package:
    name: str
    licences: tuple[str, ...]
    files: tuple[File, ...]  # the first file of a component is the one to open


def package(name: str, quant: str | None = None, decoder_only: bool = False) -> Package:
    if name not in NAMES:
        raise SanaError(f"'{name}' is not a model's name; use {', '.join(NAMES)}")
    if name == DEFAULT_PACKAGE:
        return _gguf(quant or QUANTS[0], decoder_only)
    if quant or decoder_only:
        raise SanaError(f"--quant and --decoder-only choose among the files of {DEFAULT_PACKAGE}, not of {name}")
    return _mini() if name == "mini" else _diffusers(name)


@functools.cache
def _pins() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("pins.json").read_bytes())


def _on_hub(component: Component, repository: str, path: str, placed_name: str | None = None) -> File:
    pins = _pins()[repository]
    pin = pins["files"].get(path, {})
    return File(component, repository, path, placed_name or path, pins["revision"], pin.get("bytes"), pin.get("sha256"))


def _gguf(quant: str, decoder_only: bool) -> Package:
    tokenizer = _on_hub(Component.GEMMA, _DIFFUSERS.format("0.6B"), _TOKENIZER, "tokenizer.json")
    files = (
        _on_hub(Component.DENOISER, _GGUF, f"sana-sprint-{quant}.gguf"),
        _on_hub(Component.GEMMA, _GEMMA_GGUF, "gemma-2-2b-it-q4_k_m.gguf"),
        replace(tokenizer, is_optional=True),  # Gemma's GGUF has a vocabulary of its own
        _on_hub(Component.VAE, _GGUF, "dc-ae-decoder-f16.gguf" if decoder_only else "dc-ae-f16.gguf"),
    )
    return Package(DEFAULT_PACKAGE, ("Sana Sprint 0.6B: Apache-2.0", *_SHARED_LICENCES), files)


def _diffusers(name: str) -> Package:
    size = name.removeprefix("sprint-").upper()
    # Both sizes use one Gemma and one DC-AE. The hashes that are known are those of the 0.6B repository's copies.
    own, common = _DIFFUSERS.format(size), _DIFFUSERS.format("0.6B")
    shards = [f"model-{number:05d}-of-00002.safetensors" for number in (1, 2)]
    files: tuple[File, ...] = (
        _on_hub(Component.DENOISER, own, f"transformer/{_WEIGHTS}", f"sana-{name}-bf16.safetensors"),
        *(_on_hub(Component.GEMMA, common, f"text_encoder/{shard}", f"gemma-2-2b-it/{shard}") for shard in shards),
        _on_hub(Component.GEMMA, common, _TOKENIZER, "gemma-2-2b-it/tokenizer.json"),
        _on_hub(Component.VAE, common, f"vae/{_WEIGHTS}", "dc-ae-1.1.safetensors"),
    )
    files = tuple(file if file.repository == own else replace(file, also_in=own) for file in files)
    licence = "Apache-2.0" if size == "0.6B" else "NVIDIA Open Model License"
    return Package(name, (f"Sana Sprint {size}: {licence}", *_SHARED_LICENCES), files)


def _mini() -> Package:
    files = (
        (Component.DENOISER, f"transformer/{_WEIGHTS}", "install-check-denoiser.safetensors"),
        (Component.GEMMA, "text_encoder/model.safetensors", "install-check/model.safetensors"),
        (Component.GEMMA, _TOKENIZER, "install-check/tokenizer.json"),
        (Component.VAE, f"vae/{_WEIGHTS}", "install-check-dc-ae.safetensors"),
    )
    bundled = (
        File(component, None, path, name, size=(BUNDLED / path).stat().st_size) for component, path, name in files
    )
    return Package("mini", ("The install check: Apache-2.0",), tuple(bundled))
