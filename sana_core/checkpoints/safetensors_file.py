"""Reading one safetensors file. The library maps it, so an overwrite in the middle of a load would end the process."""

import json
import math
import os
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ..errors import SanaError
from ..weights.formats import DenseWeight
from .access import Access, TensorBytes
from .checkpoint import Checkpoint, list_some

_MAX_HEADER_BYTES = 10**8  # This is the format's own limit.
_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "U16": torch.uint16,
    "I16": torch.int16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}


def read_safetensors(path: Path, file: BinaryIO, access: Access) -> Checkpoint:
    try:
        entries, metadata = _header(file)
        checkpoint, start, data = Checkpoint(path, {}, metadata), file.tell(), TensorBytes(file, access)
        for name, entry in sorted(entries.items()):
            if (dtype := _DTYPES.get(entry["dtype"])) is None:
                cause = f"tensor {list_some([name])} is of type {list_some([entry['dtype']])}"
                raise checkpoint.error(f"{cause}, which is not supported; use a GGUF, BF16, F16, F32 or FP8 file")
            (first, end), shape = entry["data_offsets"], entry["shape"]
            if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != end - first:
                raise ValueError("a tensor does not fill its place")
            checkpoint.tensors[name] = DenseWeight.of(data.read(start + first, end - first, dtype).view(shape))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise SanaError(f"{path}: the file is truncated or damaged; download it again") from error
    return checkpoint


def _header(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the tensors' entries and the metadata, once it is clear that the tensors fill the rest of the file."""
    length = int.from_bytes(file.read(8), "little")
    entries = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
    metadata = dict(entries.pop("__metadata__", None) or {})
    places = sorted(entry["data_offsets"] for entry in entries.values())
    starts = [first for first, _ in places] + [os.fstat(file.fileno()).st_size - 8 - length]
    if starts != [0] + [end for _, end in places] or starts != sorted(starts):
        raise ValueError("the tensors do not fill the file")
    return entries, metadata
