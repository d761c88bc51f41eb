"""The folder that the Local Dream app reads."""

import importlib.metadata
import json
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
import webencodings

from ..errors import SanaError
from ..files.versions import require_unchanged
from ..files.writing import writing_to
from ..limits import CELL
from ..loading import Model
from ..models.gemma import EMBEDDING, Gemma
from ..models.layers import parameter_shapes
from ..text.instruction import INSTRUCTION
from ..text.tokenizer import tokenizer_beside
from .mnn_writer import write_mnn
from .mobile_graphs import CHUNKS, TEXT_ROWS, DecoderGraph, DenoiserGraph, GemmaChunk, Graph, halved

MARKER = "SANA"
_SIDE = 1024
_TILE_SIDE = 640
_LICENCE = "LICENSE-GEMMA"
_EMBEDDING_ROWS_AT_ONCE = 4096


def export(model: Model, target: Path, progress: Callable[[float], None]) -> None:
    """Fill `target`, which must be new or empty. The marker comes last, so a broken-off export is never opened."""
    denoiser, gemma, vae = (runner.network for runner in model.runners[:3])
    tokenizer = model.tokenizer
    if not denoiser.sizes.is_sprint:
        raise SanaError("this denoiser is a plain Sana, and Local Dream runs only Sana Sprint; give a Sprint model")
    if tokenizer.json_file is None:
        tokenizer = tokenizer_beside(model.gemma.sources[0].path, gemma.embedding.shape[0]) or tokenizer
    if tokenizer.json_file is None:
        raise SanaError("the app needs this Gemma's tokenizer.json; give that file with --tokenizer")
    # The rows kept are that of BOS, and those from the instruction's last token on.
    tokens = len(tokenizer(INSTRUCTION)) + TEXT_ROWS - 2
    graphs: dict[str, Graph] = {
        "dit.mnn": DenoiserGraph(denoiser, _SIDE // CELL),
        "vae_decoder.mnn": DecoderGraph(vae, _SIDE // CELL),
        "vae_decoder_tile.mnn": DecoderGraph(vae, _TILE_SIDE // CELL),
        **{f"gemma/gemma_chunk{number}.mnn": GemmaChunk(gemma, number, tokens) for number in range(CHUNKS)},
    }
    texts = {
        "tokenizer.json": webencodings.decode(tokenizer.json_file.read_bytes(), "utf-8", "strict")[0],
        "gemma_meta.json": json.dumps(_meta(gemma, tokens), indent=2),
        _LICENCE: _licence(),
    }
    steps = 1 + len(graphs)
    with writing_to(target), _staged(target) as folder:
        _require_room(target, list(graphs.values()), gemma)
        (folder / "gemma").mkdir()
        for name, text in texts.items():
            (folder / "gemma" / name).write_bytes(text.encode())
        _write_embedding(folder / "gemma" / "token_emb.bin", gemma, lambda done: progress(done / steps))
        for number, (name, graph) in enumerate(graphs.items(), 2):
            write_mnn(folder / name, graph, model.denoiser.loras.in_use if isinstance(graph, DenoiserGraph) else ())
            progress(number / steps)
        require_unchanged(file for runner in model.runners for file in runner.mapped_files)


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    is_new = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=target) as scratch:
            yield Path(scratch)
            for entry in list(Path(scratch).iterdir()):
                entry.rename(target / entry.name)
        (target / MARKER).touch()
    finally:
        if is_new:
            with suppress(OSError):
                target.rmdir()  # This succeeds only if it stayed empty.


def _require_room(target: Path, graphs: Sequence[Graph], gemma: Gemma) -> None:
    """Refuse a disk that is too full. The converter would not notice, and would leave a short file."""
    counts = [sum(map(math.prod, parameter_shapes(graph.part).values())) for graph in graphs]
    needed = 2 * (sum(counts) + math.prod(gemma.embedding.shape)) + 12 * max(counts)  # and scratch copies of one graph
    if (free := shutil.disk_usage(target).free) < needed:
        raise SanaError(
            f"{target}: the export needs {needed / 1e9:.1f} GB of disk space and {free / 1e9:.1f} GB is free;"
            " make room, or choose another place"
        )


def _write_embedding(path: Path, gemma: Gemma, progress: Callable[[float], None]) -> None:
    with path.open("wb") as file:
        for ids in torch.arange(gemma.embedding.shape[0]).split(_EMBEDDING_ROWS_AT_ONCE):
            file.write(halved(gemma.embedding.rows(ids.numpy()).dense(), EMBEDDING).numpy().astype("<f2").tobytes())
            progress(int(ids[-1]) / gemma.embedding.shape[0])


def _meta(gemma: Gemma, tokens: int) -> dict[str, float]:
    return {
        "vocab_size": gemma.embedding.shape[0],
        "hidden_size": gemma.sizes.hidden_size,
        "seq_len": tokens,
        "normalizer": gemma.sizes.hidden_size**0.5,
        "n_layers": gemma.sizes.num_layers,
        "chunks": CHUNKS,
    }


def _licence() -> str:
    """Return Gemma's licence. A checkout has it at its root, and an installed wheel in its metadata."""
    with suppress(OSError):
        return (Path(__file__).resolve().parents[2] / _LICENCE).read_text(encoding="utf-8")
    with suppress(importlib.metadata.PackageNotFoundError):
        if text := importlib.metadata.distribution("sana-sprint").read_text(f"licenses/{_LICENCE}"):
            return text
    raise SanaError(f"{_LICENCE} is missing from this installation, and must go with Gemma; install sana-sprint again")
