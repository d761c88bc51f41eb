"""What `export-mnn` does before it needs MNN."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sana_core import Pipeline, ops
from sana_core.cli import export_mnn
from sana_core.devices.threads import on_this_thread
from sana_core.export.mobile_graphs import DenoiserGraph, GemmaChunk, unpacked
from sana_core.models.sana import Conditioning
from sana_core.ops.dispatch import other_forms
from support import cli
from support.compare import relative_error
from support.models import random_lora, tensors_of, write_lora


@torch.no_grad()
def test_quantized_weights_and_a_lora_become_plain_weights(tiny, tmp_path):
    factors = random_lora(tensors_of(tiny / "diffusers" / "transformer"), ["to_q", "conv_point"])
    lora = write_lora(tmp_path / "a.sft", factors)
    runner = Pipeline.load(tiny / "gguf", device="cpu", dtype="float32", loras=[lora]).model.denoiser
    graph = DenoiserGraph(runner.network, 4)
    generator = torch.Generator().manual_seed(0)
    latent, text, _, sigma, guidance = (torch.rand(shape, generator=generator) for shape in graph.inputs.values())
    with runner.loras.applied(runner.device):
        expected = runner.network(latent, sigma, Conditioning(text, torch.tensor([7]), guidance * 10))
    before = list(runner.network.parameters())
    with unpacked(runner.network, runner.loras.in_use):
        result = graph(latent, text, (torch.arange(300) < 7).float()[None], sigma, guidance)
    assert relative_error(result, expected) < 1e-5
    assert [now.data_ptr() for now in runner.network.parameters()] == [then.data_ptr() for then in before]


def test_an_export_changes_the_operations_of_its_own_thread_alone():
    def doubled():
        return ops.add_gated(torch.ones(1), torch.ones(1), None)

    with (
        pytest.raises(KeyError),
        on_this_thread(other_forms, {"add_gated": lambda *_: "replaced"}),
        ThreadPoolExecutor(1) as pool,
    ):
        assert doubled() == "replaced"
        assert pool.submit(doubled).result() == 2
        raise KeyError
    assert doubled() == 2


def test_the_chunks_of_the_real_gemma(pipeline):
    gemma = SimpleNamespace(sizes=replace(pipeline.model.gemma.network.sizes, num_layers=26), layers=[None] * 26)
    spans = [GemmaChunk(gemma, number, 506).span for number in range(4)]
    assert spans == [slice(0, 6), slice(6, 13), slice(13, 19), slice(19, 26)]


@pytest.mark.parametrize("missing", ["MNN", "onnxscript"])
def test_without_the_extra_it_says_what_to_install(tmp_path, capsys, monkeypatch, missing):
    monkeypatch.setattr(export_mnn, "find_spec", lambda name: name != missing)
    assert cli.run("export-mnn", "--model", "anything", "-o", tmp_path / "out") == 1
    assert "[mnn]" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("output", "message"), [(".", "is not empty"), ("mine.txt", "not a writable folder")])
def test_nothing_of_the_users_is_replaced(tmp_path, capsys, monkeypatch, output, message):
    monkeypatch.setattr(export_mnn, "find_spec", bool)
    (tmp_path / "mine.txt").write_text("mine")
    assert cli.run("export-mnn", "--model", "anything", "-o", tmp_path / output) == 1
    assert message in capsys.readouterr().err
