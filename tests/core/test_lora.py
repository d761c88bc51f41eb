import json
import math
from dataclasses import replace
from unittest.mock import Mock

import peft
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from benchmarks.reference import draw, load_reference
from sana_core import Pipeline, SanaError
from sana_core.checkpoints.folders import open_component
from sana_core.checkpoints.lora import read_lora
from sana_core.cli import main
from sana_core.cli.model_flags import lora_and_strength
from sana_core.models import layers
from sana_core.models.autoencoder import LATENT_SCALE
from sana_core.runtime.components import Component
from sana_core.runtime.layers import fuse
from support.compare import latent_of, level_gap, relative_error
from support.models import edited, random_lora, tensors_of, under_nvidias_names, write_lora, write_plain

LINEARS = ["to_q", "to_k", "to_v", "to_out.0", "conv_inverted", "conv_point", "linear_1", "proj_out", "proj"]
QUERY = "transformer_blocks.0.attn1.to_q"


@pytest.fixture(scope="module")
def weights(tiny):
    return {name: tensor.float() for name, tensor in tensors_of(tiny / "diffusers/transformer").items()}


@pytest.fixture(scope="module")
def denoiser(pipeline):
    return pipeline.model.denoiser


@pytest.fixture(scope="module")
def factors(weights):
    return random_lora(weights, [*LINEARS, "conv_depth"])


@pytest.fixture
def joined(monkeypatch):
    """Sibling layers run as one product, as they do on CUDA."""

    def forward(self, x):
        return torch.cat([linear(x) for linear in fuse(self.linears)], -1)

    monkeypatch.setattr(layers.SideBySide, "forward", forward)


def load(tiny, **settings):
    return Pipeline.load(tiny / "diffusers", device="cpu", **{"dtype": "float32"} | settings)


def merged(tiny, target, weights, *scaled):
    weights = dict(weights)
    for factors, scale in scaled:
        for module, (down, up) in factors.items():
            weight = weights[f"{module}.weight"]
            weights[f"{module}.weight"] = weight + scale * (up.flatten(1) @ down.flatten(1)).view_as(weight)
    return load(tiny, denoiser=edited(tiny / "diffusers/transformer", target, lambda tensors: tensors.update(weights)))


@pytest.mark.parametrize("settings", [{}, {"use_rslora": True}, {"alpha_pattern": {"attn2.to_k": 3}}])
def test_files_that_diffusers_and_peft_saved(tiny, tmp_path, record_property, settings):
    reference = load_reference(tiny / "diffusers", torch.float32)
    config = peft.LoraConfig(r=2, lora_alpha=8, target_modules=LINEARS, init_lora_weights=False, **settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        wrapped = peft.get_peft_model(reference.transformer, config)
    wrapped.save_pretrained(tmp_path / "peft")
    state = {
        key.removeprefix("base_model.model."): each for key, each in peft.get_peft_model_state_dict(wrapped).items()
    }
    reference.save_lora_weights(tmp_path / "diffusers", state, transformer_lora_adapter_metadata=config.to_dict())
    reference.transformer = wrapped.merge_and_unload()
    expected = draw(reference, "a red fox", width=96, height=64, output_type="latent")

    assert relative_error(latent_of(load(tiny)) * LATENT_SCALE, expected) > 0.1
    for saved in ("diffusers/pytorch_lora_weights.safetensors", "peft"):
        error = relative_error(latent_of(load(tiny, loras=[tmp_path / saved])) * LATENT_SCALE, expected)
        record_property("error", error)
        assert error < 1e-4


@pytest.mark.parametrize("files", ["diffusers", "gguf"])
@pytest.mark.parametrize("join", [False, True])
def test_stacked_loras_equal_merged_weights_and_come_off(tiny, tmp_path, request, factors, weights, files, join):
    if join:
        request.getfixturevalue("joined")
    few = random_lora(weights, ["attn1.to_k", "1.attn2.to_v"], rank=3, seed=1)
    loras = [(write_lora(tmp_path / "a.sft", factors), 0.7), (write_lora(tmp_path / "b.sft", few), -2)]
    stored = open_component(tiny / files, Component.DENOISER).tensors
    dense = {name: each.dense().float().reshape(weights[name].shape) for name, each in stored.items()}
    expected = latent_of(merged(tiny, tmp_path / "merged", dense, (factors, 0.7), (few, -2)))
    ours = load(tiny, denoiser=tiny / files)
    base = latent_of(ours)

    ours.use_loras(loras)
    assert relative_error(latent_of(ours), expected) < 1e-4 < 0.1 < relative_error(base, expected)
    assert (ours.model.denoiser.network.blocks[0].attn1.to_q.weight.dtype == torch.uint8) == (files == "gguf")
    for none in ([], [(loras[0][0], 0)]):
        ours.use_loras(loras)
        latent_of(ours)
        ours.use_loras(none)
        assert torch.equal(latent_of(ours), base)


def test_a_new_strength_reads_and_rebuilds_nothing(tiny, tmp_path, factors, weights, monkeypatch):
    changed = ("transformer_blocks.1.attn2.norm_k", "transformer_blocks.0.scale_shift_table", "proj_out")
    differences = {f"{name}.diff": weights.get(name, weights.get(f"{name}.weight")) / 2 for name in changed}
    files = write_lora(tmp_path / "a.sft", factors, extra=differences), write_lora(tmp_path / "b.sft", factors)
    strengths = [(0.3, -1), (0, 0.5), (0, 0), (1, 1)]
    expected = [latent_of(load(tiny, loras=list(zip(files, each, strict=True)))) for each in strengths]
    ours = load(tiny, loras=files)
    latent_of(ours)
    monkeypatch.setattr("sana_core.checkpoints.lora.read_checkpoint", None)
    monkeypatch.setattr(ours.model.denoiser, "clear_caches", None)
    for each, latent in zip(strengths, expected, strict=True):
        ours.use_loras(list(zip(files, each, strict=True)))
        assert torch.equal(latent_of(ours), latent)


@pytest.mark.parametrize(("room", "builds"), [(2**30, 2), (0, 5)])
def test_loras_that_take_turns_are_built_once_if_they_are_small(tiny, tmp_path, factors, monkeypatch, room, builds):
    files = write_lora(tmp_path / "a.sft", factors), write_lora(tmp_path / "b.sft", {QUERY: factors[QUERY]})
    turns = [[(0, 1)], [(1, 1)], [(0, -0.5)], [], [(1, 2)], [(0, 1)]]
    expected = [latent_of(load(tiny, loras=[(files[at], strength) for at, strength in turn])) for turn in turns]
    ours = load(tiny)
    read, loras = ours.read_loras(files), ours.model.denoiser.loras
    monkeypatch.setattr("sana_core.runtime.loras._IDLE_BYTES", room)
    monkeypatch.setattr(loras, "_build", Mock(wraps=loras._build))
    for turn, latent in zip(turns, expected, strict=True):
        ours.use_loras([replace(read[at], strength=strength) for at, strength in turn])
        assert torch.equal(latent_of(ours), latent)
    assert loras._build.call_count == builds


def test_a_lora_that_was_saved_again_is_read_again(tiny, tmp_path, factors):
    file = write_lora(tmp_path / "adapter_model.safetensors", factors)
    ours = load(tiny, loras=file)
    for change in (
        lambda: (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 1}'),
        lambda: write_lora(file, {QUERY: factors[QUERY]}),
    ):
        before = latent_of(ours)
        change()
        ours.use_loras(file)
        assert torch.equal(latent_of(ours), latent_of(load(tiny, loras=file))) and not torch.equal(
            latent_of(ours), before
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_graphs_follow_the_lora(tiny, tmp_path, factors):
    ours, file = Pipeline.load(tiny / "gguf", device="cuda"), write_lora(tmp_path / "a.sft", factors)

    def replayed(loras):
        ours.use_loras(loras)
        eager, before = latent_of(ours), ours.model.denoiser.graphs.replays
        latents = [latent_of(ours) for _ in range(4)]
        assert ours.model.denoiser.graphs.replays > before
        assert torch.equal(latents[-1], eager)
        return eager

    base = replayed([])
    (lora,) = ours.read_loras(file)
    changed = replayed([lora])
    assert relative_error(changed, base) > 0.1
    replays = ours.model.denoiser.graphs.replays
    ours.use_loras([(file, 0)])
    assert relative_error(latent_of(ours), base) < 0.02 and ours.model.denoiser.graphs.replays == replays + 2
    assert torch.equal(replayed([]), base)
    replays = ours.model.denoiser.graphs.replays
    assert torch.equal(latent_of(ours, loras=[lora]), changed) and torch.equal(latent_of(ours), base)
    assert ours.model.denoiser.graphs.replays == replays + 4


def test_building_or_dropping_adapters_drops_the_graphs(tiny, tmp_path, factors, monkeypatch):
    monkeypatch.setattr("sana_core.runtime.loras._IDLE_BYTES", 0)
    ours = load(tiny)
    for loras in ([write_lora(tmp_path / "a.sft", factors)], []):
        ours.model.denoiser.graphs._graphs["recorded"] = object()
        ours.use_loras(loras)
        latent_of(ours)
        assert len(ours.model.denoiser.graphs) == 0


@pytest.mark.parametrize(
    ("key", "sides", "dot"),
    [
        ("{}.lora_{}.default.weight", "AB", "."),
        ("diffusion_model.{}.lora_{}.weight", "AB", "."),
        ("module._orig_mod.{}.lora_{}.weight", "AB", "."),
        ("transformer.{}.lora.{}.weight", ("down", "up"), "."),
        ("lora_transformer.{}.lora_{}.weight", ("down", "up"), "."),
        ("lora_transformer_{}.lora_{}.weight", ("down", "up"), "_"),
        ("lora_unet_{}.lora_{}.weight", ("down", "up"), "_"),
    ],
)
def test_every_form_gives_the_same_deltas(tmp_path, factors, denoiser, key, sides, dot):
    named = {module.replace(".", dot): pair for module, pair in factors.items()}
    alphas = {key.partition("}")[0].replace("{", module) + ".alpha": torch.tensor(3) for module in named}
    lora = read_lora(write_lora(tmp_path / "a.sft", named, key, sides, extra=alphas), denoiser, 2.0)
    assert lora.changes.keys() == {f"{module}.weight" for module in factors}
    for module, (down, up) in factors.items():
        assert relative_error(lora.delta(f"{module}.weight"), 3 * up.flatten(1) @ down.flatten(1)) < 1e-6
    assert lora.delta("caption_norm.weight") is None


def test_nvidias_fused_names(tmp_path, denoiser):
    down, up = torch.rand(2, 64), torch.rand(192, 2)
    file = write_lora(tmp_path / "a.sft", {"blocks_1_attn_qkv": (down, up)}, "lora_unet_{}.lora_{}.weight")
    deltas = [read_lora(file, denoiser).delta(f"transformer_blocks.1.attn1.to_{each}.weight") for each in "qkv"]
    assert torch.allclose(torch.cat(deltas), up @ down)


def test_plain_sanas_time_embedding(tiny, tmp_path):
    folder = write_plain(tmp_path / "plain")
    file = write_lora(tmp_path / "a.sft", random_lora(tensors_of(folder), ["emb.timestep_embedder.linear_2"]))
    (lora,) = load(tiny, denoiser=folder, loras=[file]).model.denoiser.loras.in_use
    assert list(lora.changes) == ["time_embed.timestep_embedder.linear_2.weight"]


@pytest.mark.parametrize("outputs", [1, 320])
def test_a_full_convolution_beside_the_depthwise_one_runs_as_it_was_trained(tiny, tmp_path, denoiser, outputs):
    generator, module = torch.Generator().manual_seed(0), "transformer_blocks.1.ff.conv_depth"
    down, up = (torch.randn(*shape, generator=generator) / 5 for shape in ((2, 320, 3, 3), (outputs, 2, 1, 1)))
    file = write_lora(tmp_path / "a.sft", {module: (down, up)}, "lora_transformer.{}.lora_{}.weight", ("down", "up"))
    reference = load_reference(tiny / "diffusers", torch.float32)
    reference.transformer.get_submodule(module).register_forward_hook(
        lambda _, inputs, result: result + F.conv2d(F.conv2d(inputs[0], down, padding=1), up)
    )
    expected = draw(reference, "a red fox", width=96, height=64, output_type="latent")
    errors = [relative_error(latent_of(load(tiny, loras=each)) * LATENT_SCALE, expected) for each in ([file], [])]
    assert errors[0] < 1e-4 < 0.01 < errors[1]
    with pytest.raises(SanaError, match="cannot be merged"):
        read_lora(file, denoiser).delta(f"{module}.weight")


@pytest.mark.parametrize(
    "metadata",
    [
        {"lora_adapter_metadata": json.dumps({"transformer.r": 2, "transformer.lora_alpha": 8})},
        {"lora_adapter_metadata": json.dumps({"r": 2, "lora_alpha": 8})},
        {"ss_network_alpha": "8.0"},
        {"alpha": "8"},
        {"alpha": "8", "ema.alpha": "0.99", "loss_config": json.dumps({"lora_alpha": 1})},
        {"Network Alpha": " 8 "},
        {"lora_alpha": "8", "ss_network_alpha": "None"},
        {"adapter.lora.alpha": "8"},
        {"lora_alpha": "8", "text_encoder.lora_alpha": "1"},
        {"alpha": str(4 * 2**0.5), "rs_lora": "True"},
    ],
)
def test_rank_2_with_alpha_8_only_in_the_header_is_scale_4(tmp_path, factors, denoiser, metadata):
    lora = read_lora(write_lora(tmp_path / "a.sft", factors, metadata=metadata), denoiser)
    assert {round(each.scale, 9) for (each,) in lora.changes.values()} == {4}


@pytest.mark.parametrize("key", ["ot_config", "training", "ss_network_args"])
def test_a_trainers_config_in_the_header_is_not_applied_again(tmp_path, factors, denoiser, caplog, key):
    config = json.dumps({"lora_rank": 16, "lora_alpha": 1.0, "rs_lora": True, "network": {"alpha": 3}})
    lora = read_lora(write_lora(tmp_path / "a.sft", factors, metadata={key: config, "ot_branch": "master"}), denoiser)
    assert {each.scale for (each,) in lora.changes.values()} == {1} and not caplog.text


@pytest.mark.parametrize("prefix", ["net.", "pipe.dit.", "student.module._fsdp_wrapped_module."])
def test_keys_under_any_prefix(tmp_path, factors, denoiser, prefix):
    plain = read_lora(write_lora(tmp_path / "a.sft", factors), denoiser)
    other = {f"vae.decoder.{name}": [each * 2 for each in pair] for name, pair in factors.items()}
    wrapped = {prefix + name: pair for name, pair in factors.items()} | other
    lora = read_lora(write_lora(tmp_path / "b.sft", wrapped), denoiser)
    assert lora.changes.keys() == plain.changes.keys()
    assert all(torch.equal(lora.delta(name), plain.delta(name)) for name in plain.changes)


def test_loras_from_any_iterable(tiny, tmp_path, factors):
    file = write_lora(tmp_path / "a.sft", factors)
    expected = latent_of(load(tiny, loras=[file]))
    for loras in (zip([file], [1.0], strict=True), {file: 1}.items(), tmp_path.glob("*.sft"), {file}):
        assert torch.equal(latent_of(load(tiny, loras=loras)), expected)


def test_rank_4_with_alpha_a_quarter_is_a_sixteenth(tmp_path, weights, denoiser):
    file = write_lora(tmp_path / "a.sft", random_lora(weights, ["to_q"], rank=4), metadata={"alpha": "0.25"})
    assert {each.scale for (each,) in read_lora(file, denoiser).changes.values()} == {1 / 16}


def test_an_alpha_that_is_not_understood_is_not_passed_over_in_silence(tmp_path, factors, denoiser, caplog):
    read_lora(write_lora(tmp_path / "a.sft", factors, metadata={"alpha_of_mine": "3"}), denoiser)
    assert "alpha_of_mine is not understood" in caplog.text


@pytest.mark.parametrize("files", ["diffusers", "gguf"])
@pytest.mark.parametrize("names", ["ours", "nvidia's"])
@pytest.mark.parametrize("join", [False, True])
def test_whole_differences_give_the_fine_tune(tiny, tmp_path, request, caplog, weights, files, names, join):
    if join:
        request.getfixturevalue("joined")
    generator = torch.Generator().manual_seed(0)
    changes = {name: 0.02 * torch.randn(each.shape, generator=generator) for name, each in weights.items()}
    saved = {}
    for name, change in (changes if names == "ours" else under_nvidias_names(changes, 1)).items():
        ending = ".diff_b" if name.endswith(".bias") else ".diff"
        saved[f"diffusion_model.{name.removesuffix('.bias').removesuffix('.weight')}{ending}"] = change
    for unused in ("pos_embed", "y_embedder.y_embedding"):
        saved.pop(f"diffusion_model.{unused}.diff", None)
    save_file(saved, tmp_path / "a.sft")
    stored = open_component(tiny / files, Component.DENOISER).tensors
    tuned = {name: each.dense().reshape(changes[name].shape) + 0.5 * changes[name] for name, each in stored.items()}
    expected = latent_of(merged(tiny, tmp_path / "merged", tuned))

    ours = load(tiny, denoiser=tiny / files)
    base = latent_of(ours)
    ours.use_loras([(tmp_path / "a.sft", 0.5)])
    assert relative_error(latent_of(ours), expected) < 1e-4 < 0.05 < relative_error(base, expected)
    assert "left out" not in caplog.text
    ours.use_loras([])
    assert torch.equal(latent_of(ours), base)
    if not join:
        flags = ["--lora", f"{tmp_path / 'a.sft'}:0.5", "--type", "bf16", "-o", str(tmp_path / "a.gguf")]
        assert main(["convert", str(tiny / files), *flags]) == 0
        assert relative_error(latent_of(load(tiny, denoiser=tmp_path / "a.gguf")), expected) < 0.01


def test_unmatched_keys_are_reported(tmp_path, factors, denoiser, caplog):
    extra = {f"lora_te_layers_0_mlp_up_proj.lora_{side}.weight": torch.ones(2, 2) for side in ("down", "up")}
    assert len(read_lora(write_lora(tmp_path / "a.sft", factors, extra=extra), denoiser).changes) == len(factors)
    assert "left out lora_te_layers_0_mlp_up_proj.lora_down.weight (and 1 more)" in caplog.text


def pair(module=QUERY, width=64, value=1.0):
    return {f"{module}.lora_A.weight": torch.full((2, width), value), f"{module}.lora_B.weight": torch.ones(width, 2)}


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (pair("lora_unet_double_blocks_0_img_attn_qkv"), "no key matches"),
        ({f"{QUERY}.diff": torch.ones(96, 96)}, "another size of Sana"),
        (pair(width=96), "another size of Sana"),
        (pair(value=math.nan), "lora_A.weight does not hold finite"),
        ({f"{QUERY}.lora_A.weight": torch.ones(2, 64)}, "lacks its other half"),
        (pair() | {f"{QUERY}.alpha": torch.ones(2)}, "alpha .* is not a number"),
        (pair() | {f"{QUERY}.lora_A.second.weight": torch.ones(2, 64)}, "several adapters"),
        (pair() | {f"{QUERY}.dora_scale": torch.ones(63)}, "another size of Sana"),
        ({f"{QUERY}.lokr_w1": torch.ones(8, 8)}, "lacks its other half"),
        ({f"{QUERY}.lokr_w1": torch.ones(8, 8), f"{QUERY}.lokr_w2": torch.ones(4, 16)}, "another size of Sana"),
        ({f"{QUERY}.hada_w1_a": torch.ones(10**6, 1), f"{QUERY}.hada_w1_b": torch.ones(1, 10**6)}, "another size"),
        ({f"{QUERY}.oft_blocks": torch.ones(8, 8, 8)}, "OFT adapters are not supported"),
        ({f"{QUERY}.weight": torch.ones(64, 64)}, "not a LoRA"),
    ],
)
def test_refusals(tmp_path, denoiser, tensors, message):
    save_file(tensors, tmp_path / "bad.safetensors")
    with pytest.raises(SanaError, match=rf"bad\.safetensors: .*{message}"):
        read_lora(tmp_path / "bad.safetensors", denoiser)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision(tiny, tmp_path, factors, dtype):
    loras = [write_lora(tmp_path / "a.sft", factors)]
    assert relative_error(latent_of(load(tiny, loras=loras, dtype=dtype)), latent_of(load(tiny, loras=loras))) < 0.05


def test_the_command_line(tiny, tmp_path, factors, capsys):
    file = write_lora(tmp_path / "风格 1.SAFETENSORS", factors)
    flags = ["generate", "-m", tiny / "diffusers", "--device", "cpu", "-p", "cat", "-W", 64, "-H", 32, "--lora", file]
    flags = [*map(str, flags), "-o", str(tmp_path / "a.png"), "--lora"]
    assert main([*flags, f"{file}:-0.25"]) == 0
    (expected,) = load(tiny, loras=[(file, 0.75)])("cat", width=64, height=32, seed=42)
    assert level_gap(Image.open(tmp_path / "a.png"), expected) <= 1
    assert main([*flags, f"{file}:nan"]) == 1
    assert "strength must be a number" in capsys.readouterr().err
    assert lora_and_strength(r"C:\loras\a.safetensors") == (r"C:\loras\a.safetensors", 1)
    assert lora_and_strength(r"C:\loras\a.safetensors:.5") == (r"C:\loras\a.safetensors", 0.5)
