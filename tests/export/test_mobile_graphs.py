"""What `export-mnn` does before it needs MNN."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sana_core import Pipeline
from sana_core.cli import export_mnn
from sana_core.export.mobile_graphs import DenoiserGraph, GemmaChunk
from sana_core.export.unpacking import unpacked
from sana_core.models.conditioning import Conditioning
from sana_core.models.layers import Layer
from sana_core.ops import Operations
from support import cli
from support.compare import relative_error
from support.models import random_lora, tensors_of, write_lora


@torch.no_grad()
def test_quantized_weights_and_a_lora_become_plain_weights(tiny, tmp_path):
    factors = random_lora(tensors_of(tiny / "diffusers" / "transformer"), ["to_q", "conv_point"])
    denoiser = Pipeline.load(tiny / "gguf", device="cpu", loras=[write_lora(tmp_path / "a.sft", factors)])._denoiser
    graph, generator = DenoiserGraph(denoiser, 4), torch.Generator().manual_seed(0)
    latent, text, _, level, guidance = (torch.rand(shape, generator=generator) for shape in graph.inputs.values())
    expected, loras = denoiser(latent, level, Conditioning(text, torch.tensor([7]), guidance * 10)), denoiser.loras
    denoiser.use_loras([])
    before = list(denoiser.parameters())
    with unpacked(denoiser, loras):
        assert (
            relative_error(graph(latent, text, (torch.arange(300) < 7).float()[None], level, guidance), expected) < 1e-5
        )
    assert not any(layer.derived for layer in denoiser.modules() if isinstance(layer, Layer))
    assert all(now.data_ptr() == then.data_ptr() for now, then in zip(denoiser.parameters(), before, strict=True))


def test_a_trace_changes_the_operations_of_its_own_network_alone(tiny, pipeline, monkeypatch):
    denoiser = Pipeline.load(tiny / "diffusers", device="cpu")._denoiser
    graph = DenoiserGraph(denoiser, 4)

    def fail(*_):
        assert type(denoiser.proj_out.ops) is not Operations
        assert pipeline._denoiser.proj_out.ops.linear is Operations.linear
        raise KeyError

    monkeypatch.setattr(graph, "compute", fail)
    with pytest.raises(KeyError):
        graph()
    assert type(denoiser.proj_out.ops) is Operations


def test_the_chunks_of_the_real_gemma(pipeline):
    gemma = SimpleNamespace(sizes=replace(pipeline._gemma.sizes, layers=26))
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
