"""The instruction's KV cache on disk."""

import shutil
import sys

import pytest
import torch
from huggingface_hub import constants

from sana_core import Pipeline, SanaError
from sana_core.models.gemma import Gemma
from sana_core.text import stored_prefixes
from support.compare import latent_of
from support.models import edited
from support.overwriting import keeping_its_time


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(stored_prefixes, "_LEAST_WORK", 0)
    return tmp_path / "assets/sana-sprint"


@pytest.fixture
def start(tiny, folder, monkeypatch):
    """Draw as a new process would. Returns the latent, and whether the instruction was computed."""
    calls, prefill = [], Gemma.prefill
    monkeypatch.setattr(Gemma, "prefill", lambda *args: calls.append(1) or prefill(*args))

    def draw(instruction=None, **settings):
        calls.clear()
        pipeline = Pipeline.load(tiny / "diffusers", device="cpu", tokenizer=tiny / "diffusers", **settings)
        return latent_of(pipeline, **{"instruction": instruction} if instruction else {}), bool(calls)

    return draw


def test_the_next_process_reads_it(start):
    (first, was_computed), (second, was_computed_again) = start(), start()
    assert was_computed and not was_computed_again and torch.equal(first, second)


@pytest.mark.parametrize("name", ["layers.1.mlp.down_proj.weight", "norm.weight", "embed_tokens.weight"])
def test_it_goes_by_the_weights_and_not_by_their_file(tiny, tmp_path, start, name):
    start()
    source = tiny / "diffusers/text_encoder"
    assert not start(text_encoder=edited(source, tmp_path / "copy"))[1]
    assert start(text_encoder=edited(source, tmp_path / "other", lambda each: each[name][2:3].add_(1)))[1]


def test_each_precision_and_instruction_has_its_own_and_old_ones_go(start, folder, monkeypatch):
    monkeypatch.setattr(stored_prefixes, "_MOST_FILES", 2)
    assert start()[1] and start(dtype="bfloat16")[1] and start("Draw this: ")[1]
    assert len(list(folder.iterdir())) == 2 and not start("Draw this: ")[1]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:2000] + b"\xff" * 8 + data[2008:]]
)
def test_a_damaged_file_counts_as_absent(start, folder, damage):
    expected, _ = start()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    latent, was_computed = start()
    assert was_computed and torch.equal(latent, expected) and not start()[1]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file change")
def test_nothing_is_stored_from_a_mapped_file_that_changes_meanwhile(tiny, tmp_path, folder, monkeypatch):
    model, prefill = shutil.copytree(tiny / "gguf", tmp_path / "model"), Gemma.prefill
    (file,) = model.glob("gemma*.gguf")
    monkeypatch.setattr(Gemma, "prefill", lambda *args: keeping_its_time(file, b"short") or prefill(*args))
    with pytest.raises(SanaError, match="has changed since it was mapped"):
        latent_of(Pipeline.load(model, device="cpu", mmap=True))
    assert not list(folder.glob("*"))


def test_a_cache_that_cannot_be_written_costs_only_time(start, folder):
    folder.parent.write_text("a file in the folder's place")
    assert start()[1] and start()[1]
