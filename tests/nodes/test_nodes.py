"""What the nodes do before they hand over to ComfyUI."""

import os
from types import SimpleNamespace

import pytest
import torch

from sana_core.hub.catalogue import package
from sana_pack.sana_core import SanaError

SAMPLER = {"model": None, "positive": [], "seed": 0, "steps": 2, "guidance": 4.5, "strength": 0}


def test_loaders_list_gguf_and_each_sharded_model_once(nodes, models):
    import folder_paths

    for name in ("a.GGUF", "b-00001-of-00002.safetensors", "b-00002-of-00002.safetensors", "notes.txt"):
        (models / "vae" / name).touch()
    assert nodes["SanaSprintVAELoader"].define_schema().inputs[0].options == ["a.GGUF", "b-00001-of-00002.safetensors"]
    assert "a.GGUF" not in folder_paths.get_filename_list("vae")


def test_empty_latent(nodes):
    (latent,) = nodes["SanaSprintEmptyLatent"].execute(width=96, height=64, batch_size=3).args
    assert torch.equal(latent["samples"], torch.zeros(3, 32, 2, 3))
    with pytest.raises(SanaError, match="992 and 1024"):
        nodes["SanaSprintEmptyLatent"].execute(width=1000, height=64, batch_size=1)


def test_strength_zero_needs_no_model(nodes):
    latent = {"samples": torch.rand(1, 32, 2, 2), "batch_index": [4]}
    (result,) = nodes["SanaSprintSampler"].execute(latent_image=latent, **SAMPLER).args
    assert torch.equal(result["samples"], latent["samples"])
    assert result["batch_index"] == [4]


def test_another_models_latent_is_refused_unless_it_is_empty(nodes):
    with pytest.raises(SanaError, match="latent is from another model"):
        nodes["SanaSprintSampler"].execute(latent_image={"samples": torch.rand(1, 4, 8, 8)}, **SAMPLER)
    (result,) = nodes["SanaSprintSampler"].execute(latent_image={"samples": torch.zeros(2, 4, 8, 16)}, **SAMPLER).args
    assert result["samples"].shape == (2, 32, 2, 4)


def test_another_models_clip_and_vae_are_refused(nodes):
    with pytest.raises(SanaError, match="CLIP is from another model"):
        nodes["SanaSprintTextEncode"].execute(clip=SimpleNamespace(tokenizer=object()), text="a cat")
    with pytest.raises(SanaError, match="VAE is from another model"):
        nodes["SanaSprintDecode"].execute(vae=SimpleNamespace(latent_channels=4, downscale_ratio=8), samples={})


@pytest.mark.parametrize(("size", "fitted"), [((750, 1000), (736, 992)), ((16, 16), (32, 32)), ((1, 90), (32, 96))])
def test_encode_fits_any_size(nodes, size, fitted):
    vae = SimpleNamespace(latent_channels=32, downscale_ratio=32, encode=lambda pixels: pixels)
    (latent,) = nodes["SanaSprintEncode"].execute(vae=vae, pixels=torch.rand(2, *size, 3)).args
    assert latent["samples"].shape == (2, *fitted, 3)


def test_stretching_keeps_the_edges_that_cropping_loses(nodes):
    vae = SimpleNamespace(latent_channels=32, downscale_ratio=32, encode=lambda pixels: pixels)
    pixels = torch.zeros(1, 64, 78, 3)
    pixels[:, :, :5] = 1
    cropped, stretched = (
        nodes["SanaSprintEncode"].execute(vae, pixels, fit).args[0]["samples"] for fit in ("crop", "stretch")
    )
    assert cropped.shape == stretched.shape == (1, 64, 64, 3)
    assert cropped.max() == 0
    assert stretched[:, :, :3].min() > 0.9


def test_the_aspect_ratios_are_the_trained_ones(nodes):
    trained = pytest.importorskip("diffusers.pipelines.sana.pipeline_sana_sprint").ASPECT_RATIO_1024_BIN
    node = nodes["SanaSprintEmptyLatent"]
    offered = [
        node.execute(64, 64, 1, label).args[0]["samples"] for label in node.define_schema().inputs[3].options[1:]
    ]
    assert sorted([32 * side for side in each.shape[2:]] for each in offered) == sorted(trained.values())
    with pytest.raises(SanaError, match="aspect_ratio cannot be 'wide'"):
        node.execute(64, 64, 1, "wide")


def test_either_separator_finds_a_file(nodes, models):
    (models / "vae/sana").mkdir()
    (models / "vae/sana/a.gguf").touch()
    validate = nodes["SanaSprintVAELoader"].validate_inputs
    assert [validate(vae_name=name) for name in ("sana/a.gguf", "sana\\a.gguf", None)] == [True] * 3
    assert "choose sana/a.gguf" in validate(vae_name="A.gguf")


def test_windows_lists_forward_slashes(nodes, models, monkeypatch):
    import folder_paths

    monkeypatch.setattr(folder_paths, "recursive_search", lambda *_: (["sana\\a.gguf"], {"gone": 0}))
    monkeypatch.setattr("sana_pack.nodes.files.folders.os", SimpleNamespace(sep="\\", path=os.path))
    assert "sana/a.gguf" in nodes["SanaSprintVAELoader"].define_schema().inputs[0].options


def test_a_name_cannot_lead_out_of_its_folder(nodes, models):
    (models / "loras/a.gguf").touch()
    for name in ("../loras/a.gguf", "..\\loras\\a.gguf", str(models / "loras/a.gguf")):
        assert nodes["SanaSprintVAELoader"].validate_inputs(vae_name=name) is not True


@pytest.mark.parametrize("saved_as", ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model (1).safetensors"])
def test_a_file_under_the_hubs_name_is_known_by_its_size(nodes, models, saved_as):
    loader, published = nodes["SanaSprintVAELoader"], package("sprint-0.6b").files[-1]
    for size in (published.size - 1, published.size):
        with (models / "vae" / saved_as).open("wb") as file:
            file.truncate(size)
        is_listed = published.placed_name in loader.define_schema().inputs[0].options
        assert is_listed == (loader.validate_inputs(vae_name=published.placed_name) is True) == (size == published.size)


@pytest.mark.parametrize(
    ("loader", "name", "fix"),
    [
        ("Denoiser", "sana-sprint-q8_0.gguf", 'download sprint-0.6b-gguf" in'),
        ("Denoiser", "mine\\sana-sprint-q4_k_m.gguf", "--quant q4_k_m"),
        (
            "Denoiser",
            "sana-sprint-1.6b-bf16.safetensors",
            "https://huggingface.co/Efficient-Large-Model/Sana_Sprint_1.6B",
        ),
        ("Gemma", "install-check\\model.safetensors", "download mini"),
        ("VAE", "dc-ae-decoder-f16.gguf", "--decoder-only"),
        ("Lora", "style.safetensors", "models/loras; put it there"),
    ],
)
def test_a_missing_file_is_named_with_where_to_get_it(nodes, models, loader, name, fix):
    node = nodes[f"SanaSprint{loader}Loader"]
    (key,) = (each.id for each in node.define_schema().inputs if each.id.endswith("_name"))
    message = node.validate_inputs(**{key: name})
    assert message.startswith(f"{name}: is not in models/")
    assert fix in message


def test_taesana_is_one_entry_from_either_folder(nodes, models):
    for name in ("taesana_decoder.pth", "taesana_encoder.pth", "taesd_decoder.pth"):
        (models / "vae_approx" / name).touch()
    loader = nodes["SanaSprintVAELoader"]
    assert loader.define_schema().inputs[0].options == ["taesana_decoder.pth"]
    assert loader.validate_inputs(vae_name="taesana_decoder.pth") is True
    before = loader.fingerprint_inputs(vae_name="taesana_decoder.pth")
    (models / "vae_approx/taesana_encoder.pth").write_bytes(b"another")
    assert loader.fingerprint_inputs(vae_name="taesana_decoder.pth") != before
