"""Seamless pictures, against Diffusers with circular padding and by their symmetry."""

import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings, strategies
from PIL import Image

from benchmarks.reference import draw, load_reference
from sana_core import Pipeline, SanaError
from sana_core.autoencoder import tiling
from sana_core.loading import load_model
from sana_core.models.wrapping import WRAPS
from sana_core.sampling.noise import Noise
from support import references
from support.cli import run
from support.compare import relative_error
from support.control_nets import write_control_net
from support.models import write_plain

SIZE = {"width": 96, "height": 64}


def wrapped(module, sides):
    def pad(conv, inputs):
        x, reach = inputs[0], conv.kernel_size[0] // 2
        for axis, name in ((2, "y"), (3, "x")):
            if sides in (name, "both"):
                x = x.index_select(axis, torch.arange(-reach, x.shape[axis] + reach) % x.shape[axis])
            else:
                x = F.pad(x, (0, 0) * (3 - axis) + (reach, reach))
        return x

    for conv in (each for each in module.modules() if isinstance(each, torch.nn.Conv2d)):
        conv.padding = (0, 0)
        conv.register_forward_pre_hook(pad)


@pytest.mark.parametrize("sides", ["x", "y", "both"])
def test_it_agrees_with_diffusers(tiny, pipeline, record_property, sides):
    reference = load_reference(tiny / "diffusers", torch.float32)
    for module in (reference.transformer, reference.vae):
        wrapped(module, sides)
    expected = references.decoded(reference, draw(reference, "a fox", output_type="latent", **SIZE))
    for tile_size in (None, 32):
        ours = pipeline("a fox", seamless=sides, tile_size=tile_size, output="tensor", **SIZE)
        record_property("dB", agreement := references.decibels(ours, expected))
        assert agreement > 60 > references.decibels(pipeline("a fox", output="tensor", **SIZE), expected)
    latent = pipeline("", image=expected[0], strength=0, seamless=sides, output="latent")
    assert relative_error(latent, references.encoded(reference, expected)) < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "auto"] if torch.cuda.is_available() else ["float32"])
@pytest.mark.parametrize("vae", [None, "taesana"])
def test_shifting_the_noise_by_a_cell_shifts_the_picture(monkeypatch, record_property, vae, dtype):
    mini, like = Pipeline.load("mini", vae=vae, dtype=dtype), Noise.like
    *_, picture = (mini("a red circle on a blue background", seamless="both", output="tensor") for _ in range(4))
    monkeypatch.setattr(Noise, "like", lambda *args: like(*args).roll((1, 1), (2, 3)))
    shifted = mini("a red circle on a blue background", seamless="both", output="tensor").roll((-32, -32), (1, 2))
    record_property("dB", agreement := references.decibels(shifted, picture))
    assert (shifted - picture).abs().max() < 1 / 255 if dtype == "float32" else agreement > 45


@pytest.fixture(scope="module")
def autoencoders():
    return [load_model("mini", vae=vae, device="cpu", dtype=torch.float64).vae for vae in (None, "taesana")]


@settings(max_examples=12)
@given(strategies.data())
def test_any_tiling_of_any_size_is_a_torus(autoencoders, data):
    vae, sides, encodes = (
        data.draw(strategies.sampled_from(each)) for each in (autoencoders, ["x", "y", "both"], [0, 1])
    )
    rows, columns, share = (data.draw(strategies.integers(1, 3)) for _ in range(3))
    stages, cell = (vae.encoder_stages(), 32) if encodes else (vae.decoder_stages(), 1)
    x = torch.randn(
        1, rows * cell, columns * cell, 3 if encodes else 32, generator=torch.Generator().manual_seed(0)
    ).double()
    peak, shift = tiling.peak_values(stages, x.shape[1] * x.shape[2]), list(map(int, WRAPS[sides]))
    whole = tiling.run(stages, x, peak, lambda _: None, WRAPS[sides])
    moved = tiling.run(
        stages, x.roll([each * cell for each in shift], (1, 2)), peak // share, lambda _: None, WRAPS[sides]
    )
    assert relative_error(moved, whole.roll([each * 32 // cell for each in shift], (1, 2))) < 1e-10


def test_a_control_net_wraps_too(tiny, tmp_path, monkeypatch):
    ours, like = Pipeline.load(tiny / "gguf", control_net=write_control_net(tmp_path), device="cpu"), Noise.like
    scribble = torch.rand(64, 96, 3, generator=torch.Generator().manual_seed(0))
    picture = ours("a fox", control_image=scribble, seamless="x", output="tensor")
    monkeypatch.setattr(Noise, "like", lambda *args: like(*args).roll(1, 3))
    assert (
        relative_error(
            ours("a fox", control_image=scribble.roll(32, 1), seamless="x", output="tensor"), picture.roll(32, 2)
        )
        < 1e-4
    )


@pytest.mark.parametrize(
    ("flags", "sides"),
    [
        ("--seamless y", "y"),
        ("--circularx", "x"),
        ("--circulary", "y"),
        ("--circular", "both"),
        ("--circularx --circulary", "both"),
    ],
)
def test_the_flags(tmp_path, caplog, flags, sides):
    assert run("generate", "-m", "mini", "-p", "a", *flags.split(), "-o", tmp_path / "a.png") == 0
    assert json.loads(Image.open(tmp_path / "a.png").info["sana_sprint"])["seamless"] == sides
    assert "ignored" not in caplog.text


def test_refusals(tiny, tmp_path, pipeline):
    with pytest.raises(SanaError, match="seamless cannot be True; use one of: off, x, y, both"):
        pipeline("a fox", seamless=True)
    with_positions = Pipeline.load(tiny / "diffusers", denoiser=write_plain(tmp_path), native_side=2048, device="cpu")
    with pytest.raises(SanaError, match="adds positions"):
        with_positions("a fox", seamless="x", **SIZE)


def test_a_tile_of_another_shape_keeps_its_edges(pipeline):
    tile = Image.new("RGB", (100, 64), "white")
    tile.paste("black", (0, 0, 4, 64))
    (kept,) = pipeline("a fox", image=tile, strength=0, width=64, height=64, seamless="x")
    assert kept.getpixel((0, 30)) == (0, 0, 0)
