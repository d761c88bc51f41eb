"""Downloads, each in a fresh process, since the hub's client reads its settings when it is imported."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from benchmarks.server import ROOT
from sana_core import Pipeline
from sana_core.hub import catalogue
from sana_core.weights.components import Component
from support.cli import run
from support.hub import stand_in_hub

SANA, GEMMA = "Ninnix96/Sana-Sprint-0.6B-1024px-GGUF", "BafS/gemma-2-2b-it-Q4_K_M-GGUF"
GEMMA_FILE = "gemma-2-2b-it-q4_k_m.gguf"


@pytest.fixture
def hub(tiny):
    files = {file.name: file.read_bytes() for file in (tiny / "gguf").iterdir()}
    gemma = {GEMMA_FILE: files.pop(GEMMA_FILE)}
    files |= {"sana-sprint-q4_k_m.gguf": b"q4", "dc-ae-decoder-f16.gguf": b"decoder"}
    with stand_in_hub({SANA: {f"some/folder/{name}": data for name, data in files.items()}, GEMMA: gemma}) as running:
        yield running


@pytest.fixture
def command(hub, tmp_path):
    def command(*args, start=("-m", "sana_core"), cwd=ROOT, **variables):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        own |= {"NO_PROXY": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        words = [sys.executable, *start, *args]
        return subprocess.run(words, cwd=cwd, env=clean | own | variables, capture_output=True, text=True)

    return command


@pytest.fixture
def comfyui(tmp_path):
    (tmp_path / "Comfy UI/models").mkdir(parents=True)
    return tmp_path / "Comfy UI"


def downloaded(hub):
    return sorted(path.rpartition("/")[2] for verb, path, _ in hub.requests if verb == "GET" and "resolve" in path)


def test_generate_fetches_the_default_package_once(hub, command, tmp_path):
    flags = ["generate", "-p", "a cat", "-W", "32", "-H", "32", "-o", tmp_path / "a.png"]
    first = command(*flags)
    assert first.returncode == 0, first.stderr
    assert downloaded(hub) == ["dc-ae-f16.gguf", GEMMA_FILE, "sana-sprint-q8_0.gguf", "tokenizer.json"]
    assert all(words in first.stderr for words in (" GB ", "Apache-2.0", "prohibited_use_policy"))
    hub.requests.clear()
    assert command(*flags).returncode == 0
    assert not hub.requests
    assert json.loads(Image.open(tmp_path / "a.png").info["sana_sprint"])["model"] == "sprint-0.6b-gguf"


def test_chosen_files_land_in_comfyui(hub, command, comfyui):
    assert command("download", "--quant", "Q4_K_M", "--decoder-only", "--comfyui", comfyui).returncode == 0
    assert (comfyui / "models/diffusion_models/sana-sprint-q4_k_m.gguf").read_bytes() == b"q4"
    assert (comfyui / "models/vae/dc-ae-decoder-f16.gguf").read_bytes() == b"decoder"
    assert downloaded(hub) == ["dc-ae-decoder-f16.gguf", GEMMA_FILE, "sana-sprint-q4_k_m.gguf", "tokenizer.json"]


def test_a_cut_connection_is_resumed(hub, command, comfyui):
    data = hub.repositories[GEMMA][GEMMA_FILE] = os.urandom(2**20) * 12  # more than one of the client's chunks
    hub.cuts[GEMMA_FILE] = 1
    assert command("download", "--comfyui", comfyui).returncode == 0
    assert (comfyui / "models/text_encoders" / GEMMA_FILE).read_bytes() == data
    assert any(span for *_, span in hub.requests)


def test_a_download_that_never_ends_never_looks_complete(hub, command, comfyui, tiny):
    hub.cuts[GEMMA_FILE] = 100
    result = command("download", "--comfyui", comfyui)
    assert result.returncode == 1
    assert "connection broke" in result.stderr.splitlines()[-1]
    assert not list(comfyui.parent.rglob(GEMMA_FILE))
    hub.cuts.clear()
    hub.requests.clear()
    assert command("download", "--comfyui", comfyui).returncode == 0
    assert "sana-sprint-q8_0.gguf" not in downloaded(hub)
    assert (comfyui / "models/text_encoders" / GEMMA_FILE).read_bytes() == (tiny / "gguf" / GEMMA_FILE).read_bytes()


@pytest.mark.parametrize(
    ("trouble", "variables", "cause"),
    [
        ({"refusal": {}}, {}, "refused it (HTTP 403)"),
        ({"refusal": {"X-Error-Code": "GatedRepo"}}, {}, "gated"),
        ({"claimed_size": 10**15}, {}, "GB free"),
        ({}, {"HF_HUB_OFFLINE": "1"}, "offline mode"),
    ],
)
def test_failures_say_what_to_do(hub, command, comfyui, trouble, variables, cause):
    vars(hub).update(trouble)
    result = command("download", "--comfyui", comfyui, **variables)
    line = result.stderr.splitlines()[-1]
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert all(words in line for words in (cause, SANA, str(comfyui / "models/vae/dc-ae-f16.gguf"), "--model mini"))
    assert not list((comfyui / "models").iterdir())


def test_a_diffusers_package_fetches_only_what_is_needed(hub, command, comfyui, published):
    listed = json.loads((published / "hub_files.json").read_text())
    repository = "Efficient-Large-Model/Sana_Sprint_0.6B_1024px_diffusers"
    hub.repositories[repository] = {name: name.encode() for name in listed[repository]["files"]}
    assert command("download", "sprint-0.6b", "--comfyui", comfyui).returncode == 0
    assert len(downloaded(hub)) == 5
    assert (comfyui / "models/vae/dc-ae-1.1.safetensors").read_bytes().startswith(b"vae/")


@pytest.mark.parametrize("portable", [False, True])
def test_the_pack_finds_the_comfyui_around_it(hub, command, comfyui, portable):
    pack = comfyui / "custom_nodes" / "any name"
    shutil.copytree(ROOT / "sana_core", pack / "sana_core")
    # -I leaves the current folder off the path, as the portable Python does.
    how = {"start": ("-I", pack / "sana_core"), "cwd": comfyui.parent} if portable else {"cwd": pack}
    assert command("download", "mini", **how).returncode == 0
    assert not hub.requests
    places = {file.component: file.comfy_name for file in catalogue.package("mini").files if not file.is_tokenizer}
    denoiser, gemma, vae = (comfyui / "models" / part.comfy_folder / places[part] for part in Component)
    size = {"width": 64, "height": 64}
    placed = Pipeline.load(denoiser=denoiser, text_encoder=gemma, vae=vae)
    assert placed("red circle", **size) == Pipeline.load(catalogue.BUNDLED)("red circle", **size)


@pytest.mark.parametrize("name", ["vae/install-check-dc-ae.safetensors", "text_encoders/install-check/tokenizer.json"])
def test_a_broken_file_that_is_there_is_reported_and_kept(comfyui, capsys, name):
    (comfyui / "models" / name).parent.mkdir(parents=True)
    (comfyui / "models" / name).write_bytes(b"<html>")
    assert run("download", "mini", "--comfyui", comfyui) == 1
    assert "remove it" in capsys.readouterr().err
    assert (comfyui / "models" / name).read_bytes() == b"<html>"
