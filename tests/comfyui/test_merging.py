"""The stock merge and save nodes."""

import pytest
import torch

import support.comfy_path  # noqa: F401
from support.models import edited


def test_a_merge_reaches_every_tensor_and_comes_off(comfyui_dir, tiny, tmp_path):
    from comfy_extras.nodes_model_merging import ModelMergeSimple

    from sana_pack.nodes.host.model import load_model
    from sana_pack.nodes.host.sampling import sample

    def draw(model):
        return sample(model, [[torch.ones(1, 5, 256), {}]], {"samples": torch.zeros(1, 32, 2, 2)}, [1, 0.5, 0], [0])

    folder = tiny / "diffusers/transformer"
    other = edited(folder, tmp_path / "other", lambda tensors: [each.mul_(1.5) for each in tensors.values()])
    first, second = load_model(folder, "auto"), load_model(other, "auto")
    before, expected = draw(first), draw(second)
    torch.testing.assert_close(draw(ModelMergeSimple().merge(first, second, 0.0)[0]), expected)
    assert torch.equal(draw(first), before)


def test_model_save_writes_a_file_that_loads(server):
    graph = {
        "1": {
            "class_type": "SanaSprintDenoiserLoader",
            "inputs": {"unet_name": "tiny/diffusion_pytorch_model.safetensors"},
        },
        "2": {"class_type": "ModelSave", "inputs": {"model": ["1", 0], "filename_prefix": "saved"}},
    }
    server.run(graph)
    from sana_pack.nodes.host.model import load_model

    assert load_model(next(server.base.glob("output/saved*")), "auto").model.diffusion_model.sizes.blocks == 2


@pytest.mark.parametrize(
    ("loader", "inputs", "saver", "socket"),
    [
        ("SanaSprintDenoiserLoader", {"unet_name": "sana-sprint-q8_0.gguf"}, "ModelSave", "model"),
        ("SanaSprintGemmaLoader", {"clip_name": "tiny/model.safetensors"}, "CLIPSave", "clip"),
        ("SanaSprintVAELoader", {"vae_name": "dc-ae-f16.gguf"}, "VAESave", "vae"),
    ],
)
def test_what_could_not_be_read_back_is_not_saved(server, loader, inputs, saver, socket):
    graph = {
        "1": {"class_type": loader, "inputs": inputs},
        "2": {"class_type": saver, "inputs": {socket: ["1", 0], "filename_prefix": "refused"}},
    }
    with pytest.raises(RuntimeError, match="sana-sprint convert"):
        server.run(graph)
