"""A file that changes under a loaded pipeline."""

import os
import shutil
import sys

import pytest
import torch

from sana_core import Pipeline, SanaError
from sana_core.weights import reading
from support.compare import latent_of
from support.models import random_lora, tensors_of, write_lora
from support.overwriting import OVERWRITES

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file change")
NAMES = ["sana-sprint-q8_0.gguf", "gemma-2-2b-it-q4_k_m.gguf", "dc-ae-f16.gguf", "style.safetensors"]


@pytest.fixture
def folder(tiny, tmp_path):
    folder = shutil.copytree(tiny / "gguf", tmp_path / "model")
    write_lora(folder / NAMES[-1], random_lora(tensors_of(tiny / "diffusers/transformer"), ["to_q"]))
    return folder


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(reading, "_SMALLEST_MAPPED_BYTES", 0)


def load(folder, **settings):
    return Pipeline.load(folder, device="cpu", loras=[folder / NAMES[-1]], **settings)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("overwrite", OVERWRITES)
def test_the_next_call_says_to_load_again(folder, all_are_large, name, overwrite):
    pipeline = load(folder)
    latent_of(pipeline)
    overwrite(folder / name, b"short")
    with pytest.raises(SanaError, match=f"{name}: has changed since it was loaded; load it again"):
        latent_of(pipeline)


@pytest.mark.parametrize("name", NAMES)
def test_an_iterator_that_has_not_begun_says_so_too(folder, all_are_large, name):
    pictures = load(folder)("a cat", width=32, height=32, output="iterator")
    (folder / name).write_bytes(b"short")
    with pytest.raises(SanaError, match=f"{name}: has changed since it was loaded"):
        next(pictures)


def test_linking_or_removing_a_file_is_no_change(folder, all_are_large, tmp_path):
    pipeline = load(folder)
    expected = latent_of(pipeline)
    os.link(folder / NAMES[0], tmp_path / "link")
    assert torch.equal(latent_of(pipeline), expected)
    shutil.rmtree(folder)
    assert torch.equal(latent_of(pipeline), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("container", ["gguf", "safetensors", "pth"])
@pytest.mark.parametrize(("is_large", "mmap"), [(False, True), (True, False), (True, True)])
def test_only_a_large_model_is_mapped_and_only_if_allowed(tiny, folder, request, container, is_large, mmap):
    if is_large:
        request.getfixturevalue("all_are_large")
    files = {"gguf": folder / NAMES[0], "safetensors": folder / "a.safetensors", "pth": folder / "a.pth"}
    shutil.copy(next(tiny.glob("diffusers/transformer/*.safetensors")), files["safetensors"])
    torch.save(tensors_of(tiny / "diffusers/transformer"), files["pth"])
    pipeline = load(folder, denoiser=files[container], mmap=mmap)
    with open("/proc/self/maps") as maps:
        mapped = maps.read()
    assert (str(files[container]) in mapped) == (is_large and mmap)
    assert str(folder / NAMES[-1]) not in mapped
    assert latent_of(pipeline).isfinite().all()
