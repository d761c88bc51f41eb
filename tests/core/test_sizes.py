"""The sizes that the models were trained on."""

import pytest
import torch
from diffusers.image_processor import PixArtImageProcessor
from diffusers.pipelines.sana import pipeline_sana
from hypothesis import example, given, settings, strategies
from PIL import Image

from benchmarks.reference import load_reference
from sana_core import Pipeline
from sana_core.hub.catalogue import BUNDLED
from sana_core.pictures import fitting, sizes
from support.cli import run
from support.compare import psnr
from support.graphs import shown

SIDES = strategies.integers(1, 8192)


@pytest.mark.parametrize("side", [512, 1024, 2048, 4096])
@settings(max_examples=200)
@given(width=SIDES, height=SIDES)
@example(width=1000, height=970)
def test_the_nearest_trained_size_is_diffusers(side, width, height):
    bins = getattr(pipeline_sana, f"ASPECT_RATIO_{side}_BIN")
    assert sorted(sizes.trained_sizes(side)) == sorted((width, height) for height, width in bins.values())
    expected = PixArtImageProcessor.classify_height_width_bin(height, width, bins)
    assert sizes.nearest_trained_size(width, height, side) == expected[::-1]


@given(width=strategies.integers(1, 300), height=strategies.integers(1, 300))
def test_a_result_has_exactly_the_size_asked_for(width, height):
    assert fitting.cover(torch.zeros(1, 24, 42, 3), width, height).shape == (1, height, width, 3)


@pytest.mark.parametrize(("width", "height"), [(512, 512), (1920, 1080)])
def test_trained_size_is_diffusers_default(fixtures, tmp_path, capsys, record_property, width, height):
    reference, generator = load_reference(fixtures / "diffusers", torch.float32), torch.Generator().manual_seed(42)
    (expected,) = reference("a red fox", width=width, height=height, generator=generator).images
    flags = ["-m", fixtures / "diffusers", "--device", "cpu", "-W", width, "-H", height, "-o", tmp_path / "a.png"]
    assert run("generate", "-p", "a red fox", "--trained-size", *flags) == 0
    record_property("dB", decibels := psnr(Image.open(tmp_path / "a.png"), expected))
    assert decibels >= 50
    assert "may draw poorly" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("width", "height", "notices"), [(256, 256, 0), (256, 128, 0), (224, 128, 1), (640, 256, 0), (672, 256, 1)]
)
def test_a_size_far_from_the_models_own_gets_one_notice(caplog, width, height, notices):
    pipeline = Pipeline.load(BUNDLED, device="cpu")
    for _ in range(2):
        pipeline("a red circle", width=width, height=height)
    assert caplog.text.count(f"256 x 256, so it may draw poorly at {width} x {height}") == notices


def test_a_large_photo_is_redrawn_at_the_trained_size(caplog):
    pipeline = Pipeline.load(BUNDLED, device="cpu")
    photo = pipeline("a red circle on a blue background", width=1000, height=1000, trained_size=True)[0]
    (redrawn,) = pipeline("a red circle on a blue background", image=photo, strength=0.5, trained_size=True)
    assert (photo.size, redrawn.size) == ((1000, 1000), (992, 992))
    assert shown(redrawn.resize((256, 256))) == ("red", "circle", "blue")
    assert "may draw poorly" not in caplog.text
