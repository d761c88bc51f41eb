import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.server import ROOT
from sana_core import Pipeline, SanaError
from sana_core.checkpoints.folders import open_component
from sana_core.runtime.components import Component
from sana_core.weights import quants
from support.compare import level_gap
from support.models import edited

PARTS = {
    "denoiser": ("transformer", "transformer_blocks.1.attn2.to_q.bias"),
    "text_encoder": ("text_encoder", "layers.1.mlp.down_proj.weight"),
    "vae": ("vae", "decoder.up_blocks.1.2.conv2.weight"),
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("fault", ["missing", "unknown", "shape"])
def test_a_faulty_tensor_is_named(tiny, tmp_path, part, fault):
    folder, name = PARTS[part]
    edit = {
        "missing": lambda tensors: tensors.pop(name),
        "unknown": lambda tensors: tensors.update({f"{name}_extra": torch.ones(2)}),
        "shape": lambda tensors: tensors.update({name: tensors[name][1:].clone()}),
    }[fault]
    faulty = edited(tiny / "diffusers" / folder, tmp_path / "faulty", edit)
    with pytest.raises(SanaError, match=f"faulty.*{name}.*{fault}"):
        Pipeline.load(tiny / "diffusers", **{part: faulty}, device="cpu")


@pytest.mark.parametrize("source", ["gguf/dc-ae-f16.gguf", "diffusers/vae/diffusion_pytorch_model.safetensors"])
@pytest.mark.parametrize("kept", [6, 100, 0.5, -64])
def test_a_truncated_file(tiny, tmp_path, source, kept):
    data = (tiny / source).read_bytes()
    (tmp_path / "cut").write_bytes(data[: kept if isinstance(kept, int) else len(data) // 2])
    with pytest.raises(SanaError, match=r"cut: .*truncated"):
        open_component(tmp_path / "cut", Component.VAE)


@pytest.mark.parametrize("bit", [26, 40, 63])
def test_a_wrong_length_in_a_vocabulary_is_refused(tiny, tmp_path, bit):
    data = (tiny / "gguf/gemma-2-2b-it-q4_k_m.gguf").read_bytes()
    whole, damaged = (length.to_bytes(8, "little") + b"<bos>" for length in (5, 5 + 2**bit))
    (tmp_path / "gemma.gguf").write_bytes(data.replace(whole, damaged, 1))
    with pytest.raises(SanaError, match=r"header is damaged \(it claims"):
        open_component(tmp_path / "gemma.gguf", Component.GEMMA)


@pytest.mark.parametrize("source", ["gguf/dc-ae-f16.gguf", "diffusers/vae"])
def test_a_file_in_the_wrong_slot(tiny, source):
    with pytest.raises(SanaError, match="this is a DC-AE, not a Sana denoiser; load it as a DC-AE"):
        open_component(tiny / source, Component.DENOISER)


def test_shards_and_a_missing_one(tiny, pipeline, tmp_path):
    tensors = list(load_file(tiny / "diffusers/transformer/diffusion_pytorch_model.safetensors").items())
    for number in range(3):
        save_file(dict(tensors[number::3]), tmp_path / f"m-{number + 1:05d}-of-00003.safetensors")
    sharded = Pipeline.load(tiny / "diffusers", denoiser=tmp_path, device="cpu")
    assert level_gap(sharded("a", width=32, height=32)[0], pipeline("a", width=32, height=32)[0]) == 0
    (tmp_path / "fewer").mkdir()
    for number in (2, 3):
        shutil.copy(tmp_path / f"m-{number:05d}-of-00003.safetensors", tmp_path / "fewer")
    with pytest.raises(SanaError, match=r"shard m-00001-of-00003\.safetensors is missing"):
        open_component(tmp_path / "fewer", Component.DENOISER)


def test_the_config_sets_the_cross_attention_heads(tiny, tmp_path):
    folder = edited(tiny / "diffusers/transformer", tmp_path / "four", config={"num_cross_attention_heads": 4})
    assert (
        Pipeline.load(tiny / "diffusers", denoiser=folder, device="cpu").model.denoiser.network.sizes.num_cross_heads
        == 4
    )


def test_a_folder_of_quantizations_gives_the_default_package(fixtures):
    assert open_component(fixtures / "gguf", Component.DENOISER).path.name == "sana-sprint-q8_0.gguf"
    assert open_component(fixtures / "gguf", Component.VAE).path.name == "dc-ae-f16.gguf"


def test_parts_of_different_models_are_refused(tiny, tmp_path):
    name = "caption_projection.linear_1.weight"
    narrow = edited(tiny / "diffusers/transformer", tmp_path / "n", lambda t: t.update({name: t[name][:, :64].clone()}))
    with pytest.raises(SanaError, match="gives 256 channels and the denoiser takes 64"):
        Pipeline.load(tiny / "diffusers", denoiser=narrow, device="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_quantized_weights_stay_in_the_mapped_file(tiny):
    loaded = Pipeline.load(tiny / "gguf", device="cpu", mmap=True)
    loaded("a cat", width=32, height=32)
    with open("/proc/self/maps") as maps:
        ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if line.endswith(".gguf\n")]
    for weight in (
        loaded.model.denoiser.network.blocks[0].attn1.to_q.weight,
        loaded.model.gemma.network.blocks[1].mlp.up_proj.weight,
    ):
        assert weight.dtype == torch.uint8
        assert any(low <= weight.data_ptr() < high for low, high in ranges)


@pytest.mark.parametrize("quant", quants.DECODERS)
def test_blocks_decode_as_gguf_py_decodes_them(quant):
    # Bit 6 stays clear in odd bytes, so that no scale is infinite.
    data = np.random.default_rng(0).integers(0, 256, (5, 3 * quants.block_layout(quant)[1]), np.uint8)
    data[:, 1::2] &= 0xBF
    expected = gguf.dequantize(data, gguf.GGMLQuantizationType[quant])
    assert torch.equal(quants.decode(torch.from_numpy(data), quant), torch.from_numpy(expected))


def test_the_core_imports_no_framework(tiny):
    script = (
        "import sys, sana_core; sana_core.Pipeline.load(sys.argv[1], device='cpu')('a', width=32, height=32);"
        "print(sorted({'comfy', 'diffusers', 'transformers'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tiny / "gguf"], cwd=ROOT, text=True).strip() == "[]"
