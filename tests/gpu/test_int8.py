"""Whole pictures in int8, on a GPU."""

import pytest
import torch

from sana_core import Pipeline
from sana_core.devices.hardware import fast_paths
from sana_core.hub.catalogue import BUNDLED
from sana_core.runtime import int8
from support.cli import run
from support.compare import psnr
from support.graphs import SCENES, asking, shown
from support.kernel_cases import Maker
from support.models import write_lora

PROMPT = "a red circle on a blue background"
SIZE = {"width": 224, "height": 160}


@pytest.fixture(autouse=True)
def card():
    if not int8.runs_on(torch.device("cuda")):
        pytest.skip(f"needs {int8.NEEDS}")


def test_the_miniature_still_draws_right(record_property):
    exact, rounded = (Pipeline.load(BUNDLED, dtype=dtype) for dtype in ("float32", "int8"))
    assert set(rounded.model.precisions.values()) == {"int8"}
    pictures = [rounded(asking(*scene), seed=at)[0] for at, scene in enumerate(SCENES)]
    decibels = sorted(psnr(pictures[at], exact(asking(*scene), seed=at)[0]) for at, scene in enumerate(SCENES))
    record_property("int8", f"worst {decibels[0]:.1f} dB, median {decibels[len(SCENES) // 2]:.1f}")
    assert list(map(shown, pictures)) == list(SCENES)
    assert decibels[0] > 30
    assert {"packed_linear", "channel_ranges"} <= fast_paths.kernels_used and not fast_paths.kernels_failed


@pytest.mark.parametrize("files", ["diffusers", "gguf"])
def test_one_picture_replayed_streamed_tiled_or_in_a_batch(tiny, files):
    pictures = []
    for offload in (False, True):
        pipeline = Pipeline.load(tiny / files, dtype="int8", offload=offload)
        pictures += [pipeline("a red fox", **SIZE)[0] for _ in range(5)]
        assert pipeline.model.denoiser.precision == "int8" and pipeline.model.denoiser.graphs.replays
    assert min(psnr(picture, pictures[0]) for picture in pictures) > 30
    assert psnr(pipeline("a red fox", tile_size=64, **SIZE)[0], pictures[0]) > 25
    assert psnr(pipeline(["a red fox", "a cat"], **SIZE)[0], pictures[0]) > 25


def test_a_lora_and_a_picture_to_start_from(tmp_path):
    exact, rounded = (Pipeline.load(BUNDLED, dtype=dtype) for dtype in ("float32", "int8"))
    layer, new = exact.model.denoiser.network.blocks[0].ff.conv_inverted, Maker(torch.float32, "cpu")
    factors = {"transformer_blocks.0.ff.conv_inverted": (new(4, layer.inputs) / 4, new(layer.outputs, 4))}
    (without,) = exact(PROMPT)
    assert psnr(*(each("a green square", image=without, strength=0.3)[0] for each in (exact, rounded))) > 30
    for pipeline in (exact, rounded):
        pipeline.use_loras([write_lora(tmp_path / f"{id(pipeline)}.safetensors", factors)])
    (picture,) = rounded(PROMPT)
    assert psnr(picture, exact(PROMPT)[0]) > psnr(picture, without) + 6


def test_it_still_draws_if_the_kernels_fail_later(monkeypatch):
    pipeline = Pipeline.load(BUNDLED, dtype="int8")
    (picture,) = pipeline(PROMPT)
    monkeypatch.setattr(fast_paths, "kernels", False)
    assert psnr(pipeline(PROMPT)[0], picture) > 30


def test_check_compares_it_with_the_exact_path(capsys):
    assert run("check", "--model", "mini", "--dtype", "int8") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "int8" in line.split()]
    assert [row[0] for row in rows] == ["Gemma", "denoiser", "decode", "encode", "DC-AE"]
