"""Each download runs in a fresh process, from a copy of the pack whose catalogue describes the tiny model."""

import os
import subprocess
import sys

import pytest

from sana_core.hub.comfyui import MODEL_FOLDERS
from support.hub import (
    copy_pack,
    default_package,
    stand_in_hub,
)


@pytest.fixture
def hub(tiny):
    with stand_in_hub(default_package(tiny)) as running:
        yield running


@pytest.fixture
def pack(hub, tmp_path):
    return copy_pack(tmp_path / "pack", hub.repositories)


@pytest.fixture
def command(hub, pack, tmp_path):
    def command(*args, start=("-m", "sana_core"), cwd=pack, **variables):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment = clean | hub.environment(tmp_path / "hf") | variables
        hub.requests.clear()
        return subprocess.run([sys.executable, *start, *args], cwd=cwd, env=environment, capture_output=True, text=True)

    return command


@pytest.fixture
def comfyui(tmp_path):
    for folder in MODEL_FOLDERS.values():
        (tmp_path / "Comfy UI/models" / folder).mkdir(parents=True)
    return tmp_path / "Comfy UI"


@pytest.fixture
def download(command, comfyui):
    def download(*args, code=0, **variables):
        result = command("download", *args, "--comfyui", comfyui, **variables)
        assert (result.returncode, "Traceback" in result.stderr) == (code, False), result.stderr
        return result.stderr

    return download


@pytest.fixture
def generate(command, tmp_path):
    def generate():
        result = command("generate", "-p", "a cat", "-W", "32", "-H", "32", "-o", tmp_path / "a.png")
        assert result.returncode == 0, result.stderr
        return result.stderr

    return generate
