"""Sana and Sana 1.5, against Diffusers' SanaPipeline."""

import shutil

import diffusers
import pytest
import torch
from PIL import Image

from benchmarks.reference import load_reference
from sana_core import Pipeline, SanaError
from sana_core.cli import main
from sana_core.models.autoencoder import LATENT_SCALE
from sana_core.sampling import schedule
from support.compare import latent_of, level_gap, psnr, relative_error
from support.models import write_plain

MODELS = {
    "1.0": {"qk_norm": None},
    "1.5": {},
    "512": {"qk_norm": None, "sample_size": 16},
    "2K": {"qk_norm": None, "sample_size": 64, "interpolation_scale": 1.0},
    "4K": {"qk_norm": None, "sample_size": 128, "interpolation_scale": 2.0},
    "scaled time": {"timestep_scale": 0.001},
}
SMALL = {"width": 96, "height": 64}


@pytest.fixture(scope="module")
def sprint(tiny):
    return load_reference(tiny / "diffusers", torch.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_plain(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def plain(tiny, folder):
    return Pipeline.load(tiny / "diffusers", denoiser=folder, device="cpu")


@pytest.mark.parametrize(
    ("model", "guidance", "negative", "steps"),
    [*((model, 4.5, " Blurry old BOAT", 5) for model in MODELS), ("1.5", 4.5, "", 20), ("1.0", 1.0, "", 5)],
)
def test_against_diffusers(tiny, sprint, tmp_path, record_property, model, guidance, negative, steps):
    folder = write_plain(tmp_path, **MODELS[model])
    reference = diffusers.SanaPipeline(
        sprint.tokenizer,
        sprint.text_encoder,
        sprint.vae,
        diffusers.SanaTransformer2DModel.from_pretrained(folder, torch_dtype=torch.float32),
        diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0 if model == "4K" else 3.0),
    )
    reference.set_progress_bar_config(disable=True)
    expected = reference(
        "a red fox", negative, num_inference_steps=steps, sigmas=[1 - step / steps for step in range(steps)],
        guidance_scale=guidance, generator=torch.Generator().manual_seed(3), use_resolution_binning=False,
        output_type="latent", **SMALL,
    ).images  # fmt: skip
    ours = Pipeline.load(tiny / "diffusers", denoiser=folder, device="cpu")
    latent = latent_of(ours, seed=3, steps=steps, guidance=guidance, negative_prompt=negative)
    record_property("error", error := relative_error(latent * LATENT_SCALE, expected))
    assert error < 1e-4


@pytest.mark.parametrize(("model", "side"), [("2K", 2048), ("4K", 4096)])
def test_the_native_side_stands_in_for_the_config(tiny, tmp_path, model, side):
    file = shutil.copy(next(write_plain(tmp_path / "whole", **MODELS[model]).glob("*.safetensors")), tmp_path)

    def latent(denoiser, **settings):
        return latent_of(Pipeline.load(tiny / "diffusers", denoiser=denoiser, device="cpu", **settings), steps=2)

    assert torch.equal(latent(file, native_side=side), latent(tmp_path / "whole"))
    assert relative_error(latent(file), latent(tmp_path / "whole")) > 0.01


def test_the_defaults_are_the_models(tiny, tmp_path):
    ours, steps = Pipeline.load(tiny / "diffusers", denoiser=write_plain(tmp_path, sample_size=2), device="cpu"), []
    (picture,) = ours("a cat", progress=lambda stage, done: stage == "sample" and done < 1 and steps.append(done))
    assert (picture.size, len(steps)) == ((64, 64), 20)


def test_a_batch_equals_its_single_runs(plain):
    prompts, settings = (
        ["cat", "a small old boat under a stone bridge"],
        {"steps": 3, "negative_prompt": "dog", **SMALL},
    )
    for number, picture in enumerate(plain(prompts, **settings)):
        assert level_gap(picture, plain(prompts[number], seed=number, **settings)[0]) <= 1


def test_strength(plain):
    (start,) = plain("a cat", steps=2, **SMALL)
    assert level_gap(plain("a dog", image=start, strength=0)[0], start) == 0
    assert schedule.shifted_sigmas(2, 0.5, 3) == pytest.approx([0.75, 0.5, 0])
    slight, slighter, strong = (plain("a dog", image=start, strength=each, steps=2)[0] for each in (0.02, 0.01, 0.9))
    assert psnr(slight, slighter) > psnr(strong, slighter) + 10


def test_sprints_settings_are_refused(plain):
    with pytest.raises(SanaError, match="Sprint's schedule"):
        plain("a cat", angles=[1.5, 1.0])


def test_the_command_line(tiny, folder, plain, tmp_path, capsys):
    flags = ["generate", "-m", tiny / "diffusers", "--diffusion-model", folder, "--device", "cpu", "-p", "cat"]
    flags += ["-n", "dog", "--cfg-scale", 3, "--steps", 3, "-W", 96, "-H", 64, "-o", tmp_path / "a.png"]
    assert main([*map(str, flags), "--sampling-method", "euler"]) == 0
    (expected,) = plain("cat", negative_prompt="dog", guidance=3, steps=3, seed=42, **SMALL)
    assert level_gap(Image.open(tmp_path / "a.png"), expected) <= 1
    assert "ignored" not in capsys.readouterr().err
    assert main([*map(str, flags), "--sampling-method", "scm"]) == 1
    assert "use --sampling-method euler" in capsys.readouterr().err
