"""The models and the input picture that the test servers start with."""

import shutil

import numpy as np
from PIL import Image

from sana_core.cli import main


def furnish(base, tiny):
    """The tiny model under the default package's names and as Diffusers folders, and the install check."""
    for folder, part, file in (
        ("diffusion_models", "transformer", "sana-sprint-q8_0.gguf"),
        ("text_encoders", "text_encoder", "gemma-2-2b-it-q4_k_m.gguf"),
        ("vae", "vae", "dc-ae-f16.gguf"),
    ):
        shutil.copytree(tiny / "diffusers" / part, base / "models" / folder / "tiny")
        shutil.copy(tiny / "gguf" / file, base / "models" / folder)
    shutil.copy(tiny / "gguf/tokenizer.json", base / "models/text_encoders")
    shutil.copy(tiny / "gguf/tokenizer.json", base / "models/text_encoders/tiny")
    assert main(["download", "mini", "--comfyui", str(base)]) == 0
    (base / "input").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)).save(base / "input/example.png")
    return base
