"""An exported folder, run graph by graph in the MNN runtime the way the Local Dream app runs it."""

import json
import math
from pathlib import Path

import MNN
import numpy as np
import tokenizers
import torch
from PIL import Image

from sana_core.text.instruction import INSTRUCTION

_TEXT_ROWS, _LATENT_SHAPE, _LATENT_SCALE = 300, (1, 32, 32, 32), 0.41407
_ANGLES = (1.5708, 1.3)


def interface(path: Path) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """The shapes of a graph's inputs and outputs, all of which must be float32."""
    interpreter = MNN.Interpreter(str(path))
    session = interpreter.createSession({"numThread": 1})
    inputs, outputs = interpreter.getSessionInputAll(session), interpreter.getSessionOutputAll(session)
    if any(tensor.getNumpyData().dtype != np.float32 for tensor in (inputs | outputs).values()):
        raise ValueError(f"{path} has an input or output that is not float32")
    return {key: each.getShape() for key, each in inputs.items()}, {
        key: each.getShape() for key, each in outputs.items()
    }


def run_graph(path: Path, output: str, **inputs: np.ndarray) -> np.ndarray:
    graph = MNN.nn.load_module_from_file(str(path), list(inputs), [output])
    arrays = [np.ascontiguousarray(each, np.float32) for each in inputs.values()]
    (result,) = graph.forward([MNN.expr.const(each, list(each.shape), MNN.expr.NCHW) for each in arrays])
    return result.read().copy()


def encode(folder: Path, prompt: str) -> tuple[np.ndarray, np.ndarray]:
    """The 300 rows of conditioning, and which of them are real."""
    meta = json.loads((folder / "gemma_meta.json").read_bytes())
    tokenizer, length = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), meta["seq_len"]
    ids = tokenizer.encode(f"<bos>{INSTRUCTION}{prompt.strip().lower()}", add_special_tokens=False).ids[:length]
    real = np.arange(length) < len(ids)
    table = np.memmap(folder / "token_emb.bin", "<f2", "r").reshape(meta["vocab_size"], meta["hidden_size"])
    hidden = table[ids + [0] * (length - len(ids))].astype(np.float32)[None] * meta["normalizer"]
    mask = np.where(np.tri(length, dtype=bool) & real, 0, -10000)[None, None]
    for number in range(meta["chunks"]):
        hidden = run_graph(folder / f"gemma_chunk{number}.mnn", "out", hidden_states=hidden, attention_mask=mask)
    kept = [0, *range(length - _TEXT_ROWS + 1, length)]
    return hidden[:, kept], real[None, kept]


def draw(folder: Path, prompt: str, seed: int, guidance: float = 4.5) -> Image.Image:
    """Two steps at 1024 px."""
    text, real = encode(folder / "gemma", prompt)
    generator, latent = torch.Generator().manual_seed(seed), np.zeros(_LATENT_SHAPE)
    for angle in _ANGLES:
        level = math.sin(angle) / (math.sin(angle) + math.cos(angle))
        noisy = (1 - level) * latent + level * torch.randn(_LATENT_SHAPE, generator=generator).numpy()
        latent = noisy - level * run_graph(
            folder / "dit.mnn",
            "out",
            hidden_states=noisy,
            encoder_hidden_states=text,
            encoder_attention_mask=real,
            timestep=np.array([level]),
            guidance=np.array([0.1 * guidance]),
        )
    image = run_graph(folder / "vae_decoder.mnn", "image", latent=latent / _LATENT_SCALE)
    return Image.fromarray(np.round((image[0].transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8))
