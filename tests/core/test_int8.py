"""Drawing in int8: the pictures, when `auto` chooses it, and what follows a record."""

import json
import logging
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

from benchmarks.server import ROOT
from sana_core import Pipeline, SanaError, draw_dataset
from sana_core.hub.catalogue import BUNDLED
from sana_core.ops import dispatch
from sana_core.records.picture_files import recorded_in
from sana_core.runtime import int8
from support.cli import run
from support.compare import level_gap, psnr
from support.control_nets import write_control_net
from support.graphs import RELEASED, SCENES, asking, shown
from support.models import edited, random_lora, tensors_of, write_lora

pytestmark = pytest.mark.usefixtures("int8_works")
PROMPT = asking("red", "circle", "blue")
QUANTIZED = RELEASED / "miniature-q8_0.gguf"
ONLY_THE_DENOISER = {"denoiser": "int8", "text_encoder": "float32", "vae": "float32"}


def load(model=BUNDLED, **settings):
    return Pipeline.load(model, device="cpu", **settings)


def with_outliers(folder):
    """The same function, with one channel 30 times as large before two matmuls and a convolution of each network."""

    def in_denoiser(tensors):
        for name in [name for name in tensors if name.endswith("ff.conv_point.weight")]:
            tensors[name][:, 3] /= 30
            for leaf in ("weight", "bias"):
                tensors[name.replace("point.weight", f"depth.{leaf}")][3] *= 30

    def in_gemma(tensors):
        for name in [name for name in tensors if name.endswith("down_proj.weight")]:
            tensors[name][:, 3] /= 30
            tensors[name.replace("down_proj", "up_proj")][3] *= 30

    def in_decoder(tensors):
        for name in [name for name in tensors if name.endswith("conv_out.conv_point.weight")]:
            tensors[name][:, 3] /= 30
            for leaf in ("weight", "bias"):
                tensors[name.replace("point.weight", f"depth.{leaf}")][3] *= 30
        for name in [name for name in tensors if name.endswith(".conv2.weight")]:
            tensors[name][:, 3] /= 30  # SiLU is nearly linear for large values, so this one is only close.
            for leaf in ("weight", "bias"):
                tensors[name.replace("conv2.weight", f"conv1.{leaf}")][3] *= 30

    parts = (
        ("denoiser", "transformer", in_denoiser),
        ("text_encoder", "text_encoder", in_gemma),
        ("vae", "vae", in_decoder),
    )
    files = {key: edited(BUNDLED / part, folder / part, edit) for key, part, edit in parts}
    return files | {"tokenizer": BUNDLED / "tokenizer"}


@pytest.mark.parametrize("has_outliers", [False, True])
def test_the_miniature_draws_every_scene(tmp_path, has_outliers):
    files = with_outliers(tmp_path) if has_outliers else {}
    rounded = load(dtype="int8", **files)
    assert set(rounded.model.precisions.values()) == {"int8"}
    prompts = [asking(*scene) for scene in SCENES]
    pictures = rounded(prompts)
    assert list(map(shown, pictures)) == SCENES
    decibels = list(map(psnr, pictures, load(dtype="float32", **files)(prompts[:6])))
    assert 30 < min(decibels) <= max(decibels) < 60


def test_each_feature_is_close_to_float32(tmp_path):
    lora = write_lora(tmp_path / "lora.safetensors", random_lora(tensors_of(BUNDLED / "transformer"), ["to_q", "to_v"]))
    rounded, exact = (load(dtype=dtype) for dtype in (torch.int8, "float32"))
    (source,) = exact(PROMPT)
    for settings in (
        {"loras": [(lora, 0.2)]},
        {"tile_size": 128},
        {"seamless": "both"},
        {"negative_prompt": "a (square:1.2)"},
        {"image": source, "strength": 0.5},
        {"image": source, "source_prompt": asking("green", "circle", "blue")},
    ):
        assert psnr(rounded(PROMPT, **settings)[0], exact(PROMPT, **settings)[0]) > 33, settings


def test_a_control_net(tiny, tmp_path):
    control_net = write_control_net(tmp_path)
    settings = {"control_image": Image.new("RGB", (96, 64), "red"), "output": "latent"}
    rounded, exact = (load(tiny / "diffusers", control_net=control_net, dtype=dtype) for dtype in ("int8", "float32"))
    assert rounded.model.precisions["control_net"] == "int8"
    expected = exact(PROMPT, **settings)
    without = exact(PROMPT, control_strength=0, **settings)
    assert (rounded(PROMPT, **settings) - expected).norm() < (without - expected).norm() / 5


def test_auto_follows_each_file(tiny):
    assert load(denoiser=QUANTIZED).model.precisions == ONLY_THE_DENOISER
    assert load(vae=BUNDLED / "taesana").model.precisions == ONLY_THE_DENOISER | {"denoiser": "float32", "vae": "int8"}
    assert set(load(tiny / "gguf").model.precisions.values()) == {"int8"}
    assert set(load(tiny / "gguf", mmap=True).model.precisions.values()) == {"float32"}


def test_auto_turns_down_weights_that_int8_would_spoil_and_remembers(tmp_path, caplog, monkeypatch):
    def cancelling(tensors):
        """Two channels hold one huge value, which the next layer subtracts."""
        for name in [name for name in tensors if name.endswith("ff.conv_point.weight")]:
            tensors[name][:, 3:5] = torch.tensor([1, -1]).view(2, 1, 1) / 16
            depth = name.replace("point", "depth")
            half = len(tensors[depth]) // 2
            for channel in (3, 4, half + 3, half + 4):
                tensors[depth][channel] = 0
                tensors[depth.replace("weight", "bias")][channel] = 128

    spoilt = edited(BUNDLED / "transformer", tmp_path / "spoilt", cancelling)
    file = tmp_path / "spoilt.gguf"
    assert run("convert", spoilt, "--type", "q8_0", "-o", file) == 0
    (exact,) = load(denoiser=file, dtype="float32")(PROMPT)
    assert psnr(load(denoiser=file, dtype="int8")(PROMPT)[0], exact) < 25
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.INFO, dispatch.log.name):
            assert level_gap(load(denoiser=file)(PROMPT)[0], exact) == 0
        assert caplog.text.count("spoilt.gguf is not run in int8") == 1
        monkeypatch.setattr(int8, "run_trial", None)
    monkeypatch.undo()
    shutil.copyfile(QUANTIZED, file)
    assert load(denoiser=file).model.precisions == ONLY_THE_DENOISER


@pytest.mark.parametrize("damage", [b"", b"{}", b"[1]", b'{"output": null}'])
def test_a_damaged_verdict_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(int8, "cache_folder", lambda: tmp_path)
    load(denoiser=QUANTIZED)
    (verdict,) = tmp_path.iterdir()
    verdict.write_bytes(damage)
    assert load(denoiser=QUANTIZED).model.precisions == ONLY_THE_DENOISER
    assert 0 < json.loads(verdict.read_bytes())["output"] < int8.WORST_ERROR


def test_a_weight_that_is_not_finite_is_named(tmp_path):
    name = "transformer_blocks.1.attn1.to_v.weight"
    broken = edited(BUNDLED / "transformer", tmp_path / "broken", lambda tensors: tensors[name][2].fill_(torch.nan))
    with pytest.raises(SanaError, match=name):
        load(denoiser=broken, dtype="int8")(PROMPT)


def test_another_processor_says_so(monkeypatch, caplog):
    monkeypatch.setattr(int8, "limits", lambda: None)
    assert load(denoiser=QUANTIZED).model.denoiser.precision == "float32" and not caplog.text
    assert load(dtype="int8").model.denoiser.precision == "float32"
    assert "denoiser computes in float32, as int8 needs an x86 CPU" in caplog.text


@pytest.mark.parametrize("name", ["float8", torch.float8_e4m3fn, {"denoiser": "float8", "vae": "partly float8"}])
def test_float8_as_an_argument_or_in_a_record_is_int8(name):
    model = load(dtype=name).model
    assert model.denoiser.precision == model.vae.precision == "int8"


def test_numba_is_imported_only_for_int8_and_its_absence_is_said_once():
    script = f"""
import sys
from sana_core import Pipeline
Pipeline.load("mini", device="cpu")("a circle")
assert "numba" not in sys.modules
sys.modules["numba"] = None
for dtype, expected in (("auto", "float32"), ("auto", "float32"), ("int8", "int8")):
    pipeline = Pipeline.load("mini", denoiser={str(QUANTIZED)!r}, device="cpu", dtype=dtype)
    assert pipeline.model.denoiser.precision == expected and pipeline("a circle")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("pip install numba")) == (0, 1), done.stderr


def test_from_follows_the_record_and_an_older_one_is_not_int8(tmp_path, monkeypatch):
    files = ("-m", "mini", "--diffusion-model", QUANTIZED, "--device", "cpu")
    first, again, old = (tmp_path / f"{name}.png" for name in ("first", "again", "old"))
    assert run("generate", *files, "-p", PROMPT, "-o", first) == 0
    assert run("generate", *files, "--from", RELEASED / "from-the-gguf.png", "-o", old) == 0
    assert level_gap(Image.open(old), Image.open(RELEASED / "from-the-gguf.png")) <= 1
    monkeypatch.setattr(int8, "pays_on", lambda _: False)
    assert run("generate", *files, "--from", first, "-o", again) == 0
    assert level_gap(Image.open(first), Image.open(again)) == 0
    assert (recorded_in(again)["dtype"], recorded_in(again).precisions) == ("auto", ONLY_THE_DENOISER)


@pytest.mark.parametrize("began_in", ["int8", "float32"])
def test_a_dataset_goes_on_as_it_began(tmp_path, monkeypatch, began_in):
    prompts, folder = tmp_path / "prompts.txt", tmp_path / "out"
    command = ("generate", "-m", "mini", "--diffusion-model", QUANTIZED, "--device", "cpu", "--prompts", prompts)
    for count in (1, 2, 3):
        monkeypatch.setattr(int8, "pays_on", lambda _, count=count: (count == 1) == (began_in == "int8"))
        prompts.write_text("\n".join(asking(*scene) for scene in SCENES[:count][::-1]))
        if count < 3:
            assert run(*command, "-o", folder) == 0
        else:
            assert draw_dataset(load("mini", denoiser=QUANTIZED), prompts, folder) == (1, 2, 0)
    assert [recorded_in(file).precisions["denoiser"] for file in folder.glob("*.png")] == [began_in] * 3


def test_check_prints_the_trial(capsys):
    assert run("check", "--model", "mini", "--device", "cpu", "--dtype", "int8") == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if " in int8: " in line]
    assert [line.endswith("close enough for auto") for line in lines] == [True] * 3
    assert "dB (at least 40)" in lines[2]
