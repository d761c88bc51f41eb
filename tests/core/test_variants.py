"""What sets Sana 1.0 and its 2K and 4K models apart, though their tensors are the same."""

import shutil

import diffusers
import pytest
import torch
from safetensors.torch import save_file

from sana_core.checkpoints import variants
from sana_core.checkpoints.building import build, outline
from sana_core.checkpoints.folders import open_component
from sana_core.checkpoints.variants import with_native_side
from sana_core.export.mobile_graphs import DenoiserGraph, unpacked
from sana_core.runtime.components import Component
from sana_core.sampling.denoising import build_conditioning, denoise
from support.cli import run
from support.compare import relative_error
from support.control_nets import write_control_net
from support.models import edited, tensors_of, under_nvidias_names, write_plain

GENERATOR = torch.Generator().manual_seed(0)
LATENT, HINT = torch.randn(2, 1, 32, 4, 4, generator=GENERATOR)
TEXT, LEVEL = torch.randn(1, 7, 256, generator=GENERATOR), torch.tensor([0.75])
CONDITIONING = build_conditioning(TEXT, 4.5)


def plant(tensors):
    """Self-attention's output reaches about a million in a few channels, as in the real 1.6B model."""
    for name in [name for name in tensors if name.endswith("attn1.to_out.0.bias")]:
        tensors[name][:4] = torch.tensor([6e4, -6e4, 0, 0])
        tensors[name.replace("bias", "weight")][:4] *= 1e5
        tensors[name.replace("to_out.0.bias", "to_v.weight")] *= 100
        tensors[name.replace("attn1.to_out.0.bias", "scale_shift_table")][2] *= 0.1


def reference(model, folder, is_clipped):
    """Diffusers in float32, with the clip that it applies only in float16."""
    network, peaks = model.from_pretrained(folder, torch_dtype=torch.float32), []

    def clip(_, __, output):
        peaks.append(output.abs().max())
        return output.clamp(-65504, 65504) if is_clipped else output

    for block in network.transformer_blocks:
        block.attn1.register_forward_hook(clip)
    extras = {"controlnet_cond": HINT} if model is diffusers.SanaControlNetModel else {}
    with torch.no_grad():
        result = network(LATENT, encoder_hidden_states=TEXT, timestep=LEVEL * 1000, return_dict=False, **extras)[0]
    assert max(peaks) > 3 * 65504
    return result if torch.is_tensor(result) else torch.stack(result)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return edited(write_plain(folder / "plain", qk_norm=None), folder / "transformer", plant)


def velocity(location, dtype=torch.float32):
    denoiser = build(open_component(location, Component.DENOISER), Component.DENOISER, dtype=dtype)
    return (LATENT - denoise(denoiser, LATENT, LEVEL, CONDITIONING)) / LEVEL


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 3e-2)])
def test_sana_1_0_clips_its_self_attention(planted, dtype, tolerance):
    expected = reference(diffusers.SanaTransformer2DModel, planted, is_clipped=True)
    assert relative_error(reference(diffusers.SanaTransformer2DModel, planted, is_clipped=False), expected) > 0.1
    assert relative_error(velocity(planted, dtype), expected) < tolerance


def test_sana_1_5_does_not(tmp_path):
    folder = edited(write_plain(tmp_path / "plain"), tmp_path / "transformer", plant)
    assert relative_error(velocity(folder), reference(diffusers.SanaTransformer2DModel, folder, False)) < 1e-4


def test_its_control_net_clips_too(tmp_path):
    folder = edited(write_control_net(tmp_path / "plain"), tmp_path / "controlnet", plant)
    net = build(open_component(folder, Component.CONTROL_NET), Component.CONTROL_NET).network
    expected = reference(diffusers.SanaControlNetModel, folder, is_clipped=True)
    assert relative_error(net(LATENT, LEVEL, CONDITIONING, HINT), expected) < 1e-4


def test_its_exports_clip_too(planted, tmp_path):
    expected = reference(diffusers.SanaTransformer2DModel, planted, is_clipped=True)
    assert run("convert", planted, "--type", "bf16", "-o", tmp_path / "a.gguf") == 0
    assert relative_error(velocity(tmp_path / "a.gguf"), expected) < 1e-2
    graph = DenoiserGraph(build(open_component(planted, Component.DENOISER), Component.DENOISER).network, 4)
    with unpacked(graph.network, ()):
        assert relative_error(graph(LATENT, TEXT, torch.ones(1, 7), LEVEL, LEVEL), expected) < 1e-4


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A Sana 1.0 file, of which a copy has no config beside it."""
    return next(write_plain(tmp_path_factory.mktemp("bare"), qk_norm=None).glob("*.safetensors"))


@pytest.fixture
def of_the_2k_models_width(monkeypatch):
    monkeypatch.setattr(variants, "_POSITIONED_WIDTH", 64)


def side_and_span(file, native_side=None):
    sizes = build(
        with_native_side(open_component(file, Component.DENOISER), native_side), Component.DENOISER, dtype=torch.float32
    ).network.sizes
    return sizes.native_side, sizes.position_span


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Sana_1600M_2Kpx_BF16.safetensors", (2048, 64)),
        ("sana-4k-q4_k_m.gguf", (4096, 64)),
        ("sana 2048px (1).safetensors", (2048, 64)),
        ("Sana_600M_512px.safetensors", (512, None)),
        ("Sana_1600M_1024px_Q2_K.gguf", (1024, None)),
        ("Sana_1600M_4Kpx_BF16_diffusers/transformer/diffusion_pytorch_model.safetensors", (4096, 64)),
        (f"models--x--Sana_1600M_2Kpx_BF16/snapshots/{'a' * 40}/checkpoints/model.pth", (2048, 64)),
        ("sana.safetensors", None),
        ("sana-q4k.gguf", None),
        ("sana-4k-steps.safetensors", None),
        ("sana_step_2k.safetensors", None),
        ("sana_2k_4k_merge.safetensors", None),
        ("4K wallpapers/model.safetensors", None),
    ],
)
def test_the_name_gives_the_side_or_one_notice_asks(bare, tmp_path, of_the_2k_models_width, caplog, name, expected):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    assert side_and_span(shutil.copy(bare, tmp_path / name)) == (expected or (1024, None))
    assert ["2K and 4K models" in text for text in caplog.messages] == ([] if expected else [True])


def test_the_user_the_config_and_the_tensors_win_over_the_name(bare, tmp_path, of_the_2k_models_width, caplog):
    assert side_and_span(file := shutil.copy(bare, tmp_path / "sana_2k.safetensors"), 1024) == (1024, None)
    assert side_and_span(shutil.copy(bare, tmp_path / "sana.safetensors"), 4096) == (4096, 64)
    save_file(under_nvidias_names(tensors_of(bare.parent), 16**2), tmp_path / "sana_4k.safetensors")
    assert side_and_span(tmp_path / "sana_4k.safetensors") == (512, None)
    shutil.copy(bare.with_name("config.json"), tmp_path)
    assert side_and_span(file) == (1024, None)
    assert caplog.messages == []


def test_no_notice_at_a_width_without_such_models_and_no_change_to_sprint(bare, tiny, tmp_path, caplog):
    sprint = next((tiny / "diffusers/transformer").glob("*.safetensors"))
    assert side_and_span(shutil.copy(bare, tmp_path / "sana.safetensors")) == (1024, None)
    assert side_and_span(shutil.copy(sprint, tmp_path / "sprint_4k.safetensors")) == (1024, None)
    assert caplog.messages == []


def test_converting_records_a_named_side_but_no_guess(bare, tmp_path, of_the_2k_models_width, capsys):
    for source, target, side, notices in (("sana_4k", "a", 4096, 0), ("sana", "sana_2k", 2048, 1)):
        file, converted = shutil.copy(bare, tmp_path / f"{source}.safetensors"), tmp_path / f"{target}.gguf"
        assert run("convert", file, "--type", "q8_0", "-o", converted) == 0
        assert capsys.readouterr().err.count("2K and 4K models") == notices
        assert outline(open_component(converted, Component.DENOISER), Component.DENOISER).sizes.native_side == side
