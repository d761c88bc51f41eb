"""The real models' tensor lists, configs and token ids."""

import json

import diffusers
import pytest
import torch
import transformers
from hypothesis import given, strategies

from sana_core.checkpoints import building
from sana_core.checkpoints.checkpoint import Checkpoint
from sana_core.checkpoints.layouts import as_component
from sana_core.models.sana import DenoiserSizes
from sana_core.runtime.components import Component
from sana_core.text import prompt
from sana_core.text.instruction import INSTRUCTION
from sana_core.text.tokenizer import from_pieces, read_tokenizer, reads_as_gemma
from sana_core.weights.formats import DenseWeight, QuantizedWeight
from sana_core.weights.quants import block_layout
from support.compare import without_weights

SPRINT_06B = DenoiserSizes(
    hidden_size=1152, num_blocks=28, intermediate_size=2880, num_cross_heads=16, text_size=2304, latent_channels=32
)


def build(part, tensors, folder):
    """Loading is strict, so building at all shows that no tensor is missing or left over."""
    return building.build(as_component(Checkpoint(folder / "model", tensors), part), part, dtype="bfloat16").network


def listed(path):
    tensors = {}
    for name, kind, sides in (line.split("\t") for line in path.read_text().splitlines()):
        shape = tuple(map(int, sides.split("x")))
        if kind.startswith("Q"):
            values, size = block_layout(kind)
            data = torch.empty(shape[0], shape[1] // values * size, dtype=torch.uint8, device="meta")
            tensors[name] = QuantizedWeight(data, shape, kind)
        else:
            tensors[name] = DenseWeight.of(torch.empty(shape, device="meta"))
    return tensors


@pytest.mark.parametrize("kind", ["bf16", "q8_0", "q6_k", "q5_k_m", "q4_k_m"])
def test_denoiser_lists(published, tmp_path, kind):
    denoiser = build(Component.DENOISER, listed(published / "tensors" / f"sana-sprint-{kind}.tsv"), tmp_path)
    assert denoiser.sizes == SPRINT_06B


@pytest.mark.parametrize("kind", ["f16", "q8_0", "decoder-f16"])
def test_vae_lists(published, tmp_path, kind):
    vae = build(Component.VAE, listed(published / "tensors" / f"dc-ae-{kind}.tsv"), tmp_path)
    assert [level.channels for level in vae.sizes.decoder] == [128, 256, 512, 512, 1024, 1024]
    assert (vae.encoder is None) == kind.startswith("decoder")


def from_config(published, name, make):
    config = json.loads((published / "configs" / f"{name}.json").read_text())
    with torch.device("meta"):
        return config, {key: DenseWeight.of(tensor) for key, tensor in make(config).state_dict().items()}


@pytest.mark.parametrize("name", ["sprint-0.6b", "sprint-1.6b", "sana-0.6b", "sana-1.6b-4k.derived", "sana1.5-4.8b"])
def test_denoiser_configs(published, tmp_path, name):
    config, tensors = from_config(published, name, diffusers.SanaTransformer2DModel.from_config)
    sizes = build(Component.DENOISER, tensors, tmp_path).sizes
    assert (sizes.hidden_size, sizes.num_blocks) == (config["cross_attention_dim"], config["num_layers"])
    assert sizes.num_cross_heads == config["num_cross_attention_heads"]
    assert (sizes.is_sprint, sizes.has_qk_norm) == (name.startswith("sprint"), "qk_norm" in config)


def test_dc_ae_lite_config(published, tmp_path):
    config, tensors = from_config(published, "dc-ae-lite.derived", diffusers.AutoencoderDC.from_config)
    sizes = build(Component.VAE, tensors, tmp_path).sizes
    assert [level.num_blocks for level in sizes.decoder] == config["decoder_layers_per_block"]
    assert sizes.shuffles and sizes.ends_in_silu


def test_gemma_config(published, tmp_path):
    _, tensors = from_config(
        published, "gemma-2-2b-it", lambda c: transformers.Gemma2Model(transformers.Gemma2Config(**c))
    )
    sizes = build(Component.GEMMA, tensors, tmp_path).sizes
    assert (sizes.num_layers, sizes.num_heads, sizes.num_key_heads, sizes.query_scale) == (26, 8, 4, 1 / 16)


@pytest.fixture(scope="module")
def real_tokenizers(real_tokenizer_file):
    path = real_tokenizer_file
    # The vocabulary as llama.cpp stores it: scores fall with the id, and special tokens have -1000.
    spec = json.loads(path.read_bytes())
    texts = sorted(spec["model"]["vocab"], key=spec["model"]["vocab"].get)
    special = {token["id"]: 3 if token["special"] else 4 for token in spec["added_tokens"]}
    kinds = [special.get(number, 1) for number in range(len(texts))]
    scores = [-1000.0 if number in special else -float(number) for number in range(len(texts))]
    texts = [text.replace("▁", " ") if kind == 4 else text for text, kind in zip(texts, kinds, strict=True)]
    return {"json": read_tokenizer(path), "gguf": from_pieces([*map(str.encode, texts)], scores, kinds)}


@pytest.mark.parametrize("source", ["json", "gguf"])
def test_token_goldens(published, real_tokenizers, source):
    goldens, tokenizer = json.loads((published / "token_goldens.json").read_bytes()), real_tokenizers[source]
    assert goldens["prefix"] == INSTRUCTION
    for case in goldens["cases"]:
        tokens = prompt.tokenize(tokenizer, without_weights(case["prompt"]))
        assert (list(tokens.prefix), list(tokens.suffix)) == (goldens["prefix_ids"][:207], case["ids_from_207"])
        assert 1 + len(tokens.suffix) - tokens.skipped == case["kept_mask_sum"]
        bare = prompt.tokenize(tokenizer, without_weights(case["prompt"]), "")
        assert list(bare.prefix + bare.suffix) == case["ids_without_prefix"]


@given(strategies.lists(strategies.text() | strategies.sampled_from(["  ", "\n\n", "<b>", " the", "猫", "\t", "▁"])))
def test_the_gguf_vocabulary_agrees_on_any_text(real_tokenizers, stretches):
    text = "".join(stretches)
    assert real_tokenizers["gguf"](text) == real_tokenizers["json"](text)


def test_only_the_real_vocabulary_reads_as_gemmas(real_tokenizers, tiny):
    assert reads_as_gemma(real_tokenizers["json"]) and reads_as_gemma(real_tokenizers["gguf"])
    assert not reads_as_gemma(read_tokenizer(tiny / "gguf/tokenizer.json"))
