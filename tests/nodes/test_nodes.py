"""What the nodes do before they hand over to ComfyUI."""

from types import SimpleNamespace

import pytest
import torch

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
