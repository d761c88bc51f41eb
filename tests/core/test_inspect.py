import pytest
from tokenizers import Tokenizer

from sana_core.cli import main
from sana_core.weights.formats import QuantizedWeight
from support.models import edited, random_lora, tensors_of, write_lora, write_plain


@pytest.fixture
def inspect(capsys, monkeypatch):
    monkeypatch.delattr(QuantizedWeight, "dense")  # nothing is unpacked

    def run(file):
        assert main(["inspect", str(file)]) == 0
        return {line[:8].strip(": "): line[8:] for line in capsys.readouterr().out.splitlines()}

    return run


@pytest.mark.parametrize(
    ("file", "kind", "types", "folder", "loader"),
    [
        ("gguf/sana-sprint-q8_0.gguf", "Sana Sprint", "20 Q8_0", "diffusion_models", "Denoiser Loader"),
        ("gguf/dc-ae-f16.gguf", "DC-AE", "F16", "vae", "VAE Loader"),
        ("diffusers/text_encoder/model.safetensors", "Gemma 2", "24 BF16", "text_encoders", "Gemma Loader"),
    ],
)
def test_parts(tiny, inspect, file, kind, types, folder, loader):
    said = inspect(tiny / file)
    assert said["Kind"].startswith(kind)
    assert said["Size"].startswith(f"{(tiny / file).stat().st_size / 1e6:.1f} MB")
    assert types in said["Types"]
    assert said["Folder"] == f"ComfyUI/models/{folder}"
    assert loader in said["Loader"]


def test_a_tokenizer_whole_or_cut_off(tiny, tmp_path, inspect, capsys):
    file = tiny / "gguf/tokenizer.json"
    size = Tokenizer.from_file(str(file)).get_vocab_size()
    assert inspect(file)["Kind"] == f"tokenizer of {size:,} tokens"
    (cut := tmp_path / "gemma.tokenizer.json").write_bytes(file.read_bytes()[:999])
    assert main(["inspect", str(cut)]) == 1 and "is not a whole tokenizer" in capsys.readouterr().err


def test_plain_sana_and_its_lora(tmp_path, inspect):
    folder = write_plain(tmp_path / "plain", sample_size=64, interpolation_scale=1.0)
    kind = inspect(next(folder.glob("*.safetensors")))["Kind"]
    assert kind.startswith("Sana 1.5")
    assert kind.endswith("2048 px, for the KSampler")
    said = inspect(write_lora(tmp_path / "a.sft", random_lora(tensors_of(folder), ["to_q"], rank=4)))
    assert (said["Kind"], said["Folder"]) == ("LoRA of rank 4", "ComfyUI/models/loras")


def test_shards_count_as_one_model(fixtures, inspect):
    assert inspect(fixtures / "diffusers/text_encoder/model-00002-of-00002.safetensors")["Size"].startswith(
        "3.4 MB in 2"
    )


def test_a_file_that_would_not_load_says_why(tiny, tmp_path, capsys):
    folder = edited(tiny / "diffusers/transformer", tmp_path / "bad", lambda tensors: tensors.pop("proj_out.bias"))
    for file, cause in ((next(folder.glob("*.safetensors")), "proj_out.bias is missing"), (folder, "is a folder")):
        assert main(["inspect", str(file)]) == 1
        assert cause in capsys.readouterr().err
