"""The default GGUF package's tensor types over random blocks, in the shapes of a Diffusers folder."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
from safetensors import safe_open

_Type = gguf.GGMLQuantizationType


def _random_blocks(rng: np.random.Generator, rows: int, columns: int, kind: _Type) -> np.ndarray:
    """Uniform levels, under scales that give the weights a mean of 0 and a variance of 1 / columns."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    count = rows * columns // values
    blocks = rng.bit_generator.random_raw(-(-count * size // 8)).view(np.uint8)[: count * size].reshape(count, size)
    halves, spread = blocks.view(np.float16), columns**-0.5
    if kind == _Type.Q8_0:
        halves[:, 0] = spread / 74
    elif kind == _Type.Q6_K:
        blocks[:, 192:208], halves[:, 104] = 1, spread / 18.5
    else:
        blocks[:, 4:12], blocks[:, 12:16] = 0x01, 0x11  # every scale and minimum is 1
        halves[:, 0], halves[:, 1] = spread / 4.6, 7.5 * spread / 4.6
    return blocks.reshape(rows, -1)


def _denoiser_type(name: str, shape: list[int]) -> _Type:
    if "norm" in name:
        return _Type.F32
    is_matrix = len(shape) == 2 and name.startswith("transformer_blocks") and name.endswith("weight")
    return _Type.Q8_0 if is_matrix else _Type.BF16


def _gemma_type(name: str, shape: list[int], layers: int) -> _Type:
    if len(shape) == 1:
        return _Type.F32
    if name.startswith("embed"):
        return _Type.Q6_K
    # Q4_K_M spends more bits on half of the value and down projections.
    layer, eighth = int(name.split(".")[1]), layers // 8
    favoured = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    return _Type.Q6_K if favoured and ("v_proj" in name or "down_proj" in name) else _Type.Q4_K


def _write(source: Path, target: Path, prefix: str, vocabulary: dict[str, gguf.TokenType] | None = None) -> None:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(target, "gemma2" if vocabulary else "sana")
    if vocabulary:
        layers = json.loads((source / "config.json").read_text())["num_hidden_layers"]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA2, layers)
        writer.add_token_list(list(vocabulary))
        writer.add_token_scores([-float(number) for number in range(len(vocabulary))])
        writer.add_token_types(list(vocabulary.values()))
    with safe_open(next(source.glob("*.safetensors")), "pt") as file:
        for name in file.keys():  # noqa: SIM118 (not a dict)
            shape = file.get_slice(name).get_shape()
            shape = shape[:2] if shape[2:] == [1, 1] else shape
            if vocabulary:
                kind, label = _gemma_type(name, shape, layers), names.get_name(f"model.{name}", (".weight",))
            elif source.name == "vae":
                kind, label = _Type.F32 if len(shape) == 1 else _Type.F16, prefix + name
            else:
                kind, label = _denoiser_type(name, shape), prefix + name
            if kind in (_Type.F32, _Type.F16, _Type.BF16):
                values = file.get_tensor(name).float().reshape(shape).numpy() + bool(vocabulary)
                data = gguf.quantize(values, kind)
            else:
                data = _random_blocks(rng, shape[0], shape[1], kind)
            writer.add_tensor(str(label), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _vocabulary(tokenizer: Path) -> dict[str, gguf.TokenType]:
    """In the order of their ids, and marked as llama.cpp marks them."""
    spec, kinds = json.loads(tokenizer.read_bytes()), gguf.TokenType
    ids = spec["model"]["vocab"]
    added = {each["content"]: kinds.CONTROL if each["special"] else kinds.USER_DEFINED for each in spec["added_tokens"]}
    return {text: added.get(text, kinds.NORMAL) for text in sorted(ids, key=ids.get)}


def write_gguf_package(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = source / "tokenizer" / "tokenizer.json"
    _write(source / "transformer", folder / "sana-sprint-q8_0.gguf", "model.diffusion_model.")
    _write(source / "vae", folder / "dc-ae-f16.gguf", "first_stage_model.")
    _write(source / "text_encoder", folder / "gemma-2-2b-it-q4_k_m.gguf", "", _vocabulary(tokenizer))
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
