"""The models that can be asked for by name: their files, where those come from, and where ComfyUI wants them."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import SanaError
from ..weights.components import Component

DEFAULT_PACKAGE = "sprint-0.6b-gguf"
NAMES = (DEFAULT_PACKAGE, "sprint-0.6b", "sprint-1.6b", "mini")
QUANTS = ("q8_0", "q6_k", "q5_k_m", "q4_k_m", "bf16")
BUNDLED = Path(__file__).parent.with_name("mini")

_WEIGHTS = "diffusion_pytorch_model.safetensors"
_SHARED_LICENCES = (
    "DC-AE: MIT",
    "Gemma 2: the Gemma Terms of Use (https://ai.google.dev/gemma/terms)"
    " and Prohibited Use Policy (https://ai.google.dev/gemma/prohibited_use_policy)",
)


@dataclass(frozen=True)
class File:
    component: Component
    repository: str | None  # None for a file that ships with this package
    name: str  # its path in the repository, or the end of that path
    comfy_name: str  # under the part's folder in ComfyUI

    @property
    def is_tokenizer(self) -> bool:
        return self.name.endswith("tokenizer.json")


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


def _gguf(quant: str, decoder_only: bool) -> Package:
    sana, gemma = "Ninnix96/Sana-Sprint-0.6B-1024px-GGUF", "BafS/gemma-2-2b-it-Q4_K_M-GGUF"
    files = (
        (Component.DENOISER, sana, f"sana-sprint-{quant}.gguf"),
        (Component.GEMMA, gemma, "gemma-2-2b-it-q4_k_m.gguf"),
        (Component.GEMMA, sana, "tokenizer.json"),
        (Component.VAE, sana, "dc-ae-decoder-f16.gguf" if decoder_only else "dc-ae-f16.gguf"),
    )
    licences = ("Sana Sprint 0.6B: Apache-2.0", *_SHARED_LICENCES)
    return Package(
        DEFAULT_PACKAGE, licences, tuple(File(component, source, name, name) for component, source, name in files)
    )


def _diffusers(name: str) -> Package:
    size = name.removeprefix("sprint-").upper()
    source = f"Efficient-Large-Model/Sana_Sprint_{size}_1024px_diffusers"
    shards = [f"model-{number:05d}-of-00002.safetensors" for number in (1, 2)]
    files = (
        File(Component.DENOISER, source, f"transformer/{_WEIGHTS}", f"sana-{name}-bf16.safetensors"),
        *(File(Component.GEMMA, source, f"text_encoder/{shard}", f"gemma-2-2b-it/{shard}") for shard in shards),
        File(Component.GEMMA, source, "tokenizer/tokenizer.json", "gemma-2-2b-it/tokenizer.json"),
        File(Component.VAE, source, f"vae/{_WEIGHTS}", "dc-ae-1.1.safetensors"),
    )
    licence = "Apache-2.0" if size == "0.6B" else "NVIDIA Open Model License"
    return Package(name, (f"Sana Sprint {size}: {licence}", *_SHARED_LICENCES), files)


def _mini() -> Package:
    files = (
        File(Component.DENOISER, None, f"transformer/{_WEIGHTS}", "install-check-denoiser.safetensors"),
        File(Component.GEMMA, None, "text_encoder/model.safetensors", "install-check/model.safetensors"),
        File(Component.GEMMA, None, "tokenizer/tokenizer.json", "install-check/tokenizer.json"),
        File(Component.VAE, None, f"vae/{_WEIGHTS}", "install-check-dc-ae.safetensors"),
    )
    return Package("mini", ("The install check: Apache-2.0",), files)
