"""Writing a denoiser or a DC-AE as GGUF, with the names, shapes and types of the published files."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..checkpoints.checkpoint import Access, Checkpoint
from ..checkpoints.gguf_file import FORMAT_VERSION
from ..checkpoints.variants import says_its_side
from ..devices.precision import is_finite
from ..files.versions import require_unchanged
from ..files.writing import replacing
from ..limits import CELL
from ..models.dcae import DCAE
from ..models.layers import HEAD_SIZE, Linear, Network, RMSNorm, parameter_slots
from ..models.sana import Denoiser
from ..weights.formats import FLOAT_TYPES
from ..weights.low_rank import Lora, merged
from ..weights.quants import block_layout, padded
from . import kquants

_BULK_TYPES = {"q6_k": "Q6_K", "q5_k_m": "Q5_K", "q4_k_m": "Q4_K"}
_OUTER_BLOCKS = 2  # at each end, kept in Q8_0
_KEPT_IN_Q8_0 = ("attn2.to_k", "attn2.to_v")
_KEPT_IN_Q6_K = ("attn1.to_q", "attn1.to_k", "attn1.to_v", "ff.conv_point")


@dataclass(frozen=True)
class Entry:
    name: str  # the project's
    label: str  # the file's
    kind: str
    shape: tuple[int, ...]  # without padding

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return padded(self.shape, self.kind)


def plan(network: Network, source: Checkpoint, recipe: str, decoder_only: bool = False) -> list[Entry]:
    """Return an entry for each tensor of `network`, which was built from `source`."""
    entries = []
    for name, shape, owner, leaf in parameter_slots(network):
        if decoder_only and name.startswith("encoder."):
            continue
        kind = None
        if isinstance(owner, Linear) and leaf == "weight":
            kind = _packed_type(network, name.removesuffix(".weight"), recipe)
            if kind == "Q8_0" and owner.inputs % block_layout(kind)[0]:  # Other readers expect no padding in Q8_0.
                kind = None
        elif ".to_qkv_multiscale." in name and name.endswith("proj_out.weight"):
            shape = (shape[0] // HEAD_SIZE, HEAD_SIZE, HEAD_SIZE)
        if not isinstance(network, Denoiser):
            unpacked = "F32" if len(shape) == 1 else "F16"
        elif isinstance(owner, RMSNorm):
            unpacked = "F32"
        else:  # BF16 would cost an F16 weight three bits, and save nothing.
            unpacked = "F16" if recipe != "bf16" and source.tensors[name].data.dtype == torch.float16 else "BF16"
        entries.append(Entry(name, _label(network, name), kind or unpacked, shape))
    return entries


def _label(network: Network, name: str) -> str:
    if isinstance(network, Denoiser) and not network.sizes.is_sprint:  # Diffusers nests plain Sana's more deeply.
        name = name.replace("time_embed.timestep_embedder.", "time_embed.emb.timestep_embedder.")
    return ("model.diffusion_model." if isinstance(network, Denoiser) else "first_stage_model.") + name


def _packed_type(network: Network, path: str, recipe: str) -> str | None:
    if recipe in ("bf16", "f16"):
        return None
    if not isinstance(network, Denoiser):
        return "Q8_0"
    if not path.startswith("transformer_blocks."):
        return None
    _, number, layer = path.split(".", 2)
    is_inner = _OUTER_BLOCKS <= int(number) < network.sizes.num_blocks - _OUTER_BLOCKS
    if recipe == "q8_0" or not is_inner or layer in _KEPT_IN_Q8_0:
        return "Q8_0"
    return "Q6_K" if layer in _KEPT_IN_Q6_K else _BULK_TYPES[recipe]


def write_gguf(
    target: Path,
    network: Network,
    source: Checkpoint,
    loras: Sequence[Lora],
    entries: Sequence[Entry],
    progress: Callable[[float], None],
) -> None:
    kinds = [gguf.GGMLQuantizationType[entry.kind] for entry in entries]
    sizes = [
        math.prod(gguf.quant_shape_to_byte_shape(entry.padded_shape, kind))
        for entry, kind in zip(entries, kinds, strict=True)
    ]
    with replacing(target) as scratch, closing(gguf.GGUFWriter(scratch, "sana")) as writer:
        writer.add_uint32("sana.format_version", FORMAT_VERSION)
        writer.add_string("sana.config", json.dumps(_config(network, source), sort_keys=True))
        for entry, size, kind in zip(entries, sizes, kinds, strict=True):
            # The NumPy type only says that the shape counts values, not bytes.
            writer.add_tensor_info(entry.label, entry.padded_shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for number, entry in enumerate(entries):
            writer.write_tensor_data(_encoded(entry, source, loras).numpy())
            progress(sum(sizes[: number + 1]) / sum(sizes))
        require_unchanged(source.sources if source.access is Access.MAP else ())


def _config(network: Network, source: Checkpoint) -> dict[str, Any]:
    # Diffusers' own keys begin with an underscore, and one of them holds a path on the user's machine.
    config = {key: value for key, value in source.config.items() if not key.startswith("_")}
    if isinstance(network, Denoiser):
        config["num_cross_attention_heads"] = network.sizes.num_cross_heads
        if network.sizes.is_sprint or says_its_side(config):  # A guess in the header would win over the file's name.
            config["sample_size"] = network.sizes.native_side // CELL
        # Defaults are spelt out, or a stray config.json beside the file would set them.
        if not network.sizes.is_sprint:
            config = {"interpolation_scale": None, "timestep_scale": 1.0} | config
    elif isinstance(network, DCAE):
        config["decoder_conv_act_fn"] = "silu" if network.sizes.ends_in_silu else "relu"
    return config


def _encoded(entry: Entry, source: Checkpoint, loras: Sequence[Lora]) -> Tensor:
    weight = source.tensors[entry.name]
    changing = [lora for lora in loras if lora.reaches(entry.name)]
    rows = weight.dense().reshape(entry.shape[0], -1)[:, : math.prod(entry.shape[1:])]  # without padding
    rows = merged(entry.name, rows, changing)
    # Within float16's range, no block's scale can overflow either.
    if not is_finite(rounded := rows.to(FLOAT_TYPES.get(entry.kind, torch.float16))):
        fix = "lower the LoRA's strength" if changing else "check that the source draws, or choose bf16"
        raise source.error(f"tensor {entry.name} has values that {entry.kind} cannot hold; {fix}")
    if entry.kind in FLOAT_TYPES:
        return rounded.flatten().contiguous().view(torch.uint8)
    if weight.type_name == entry.kind and weight.shape == entry.padded_shape and not changing:
        return weight.data.contiguous()  # Packing it again would only add error.
    rows = F.pad(rows, (0, entry.padded_shape[1] - entry.shape[1]))
    if entry.kind in kquants.ENCODERS:
        return kquants.encode(rows, entry.kind)
    return torch.from_numpy(gguf.quantize(rows.numpy(), gguf.GGMLQuantizationType[entry.kind]))
