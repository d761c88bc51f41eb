import shutil

import numpy as np
import pytest
from PIL import Image

from benchmarks.server import serve


@pytest.fixture(scope="session")
def server(comfyui_dir, tiny, tmp_path_factory):
    """Real ComfyUI on the CPU, with the tiny model under the default package's names and as Diffusers folders."""
    base = tmp_path_factory.mktemp("comfyui")
    for folder, part, file in (
        ("diffusion_models", "transformer", "sana-sprint-q8_0.gguf"),
        ("text_encoders", "text_encoder", "gemma-2-2b-it-q4_k_m.gguf"),
        ("vae", "vae", "dc-ae-f16.gguf"),
    ):
        shutil.copytree(tiny / "diffusers" / part, base / "models" / folder / "tiny")
        shutil.copy(tiny / "gguf" / file, base / "models" / folder)
    shutil.copy(tiny / "gguf/tokenizer.json", base / "models/text_encoders")
    shutil.copy(tiny / "gguf/tokenizer.json", base / "models/text_encoders/tiny")
    (base / "input").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)).save(base / "input/example.png")
    with serve(comfyui_dir, base, ["--cpu"]) as running:
        yield running
