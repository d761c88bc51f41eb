"""Reading one safetensors file."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..errors import SanaError, first_line
from .checkpoint import Checkpoint
from .formats import DenseWeight

_MAX_HEADER_BYTES = 10**8  # the format's own limit


def read_safetensors(path: Path, mapped: bool) -> Checkpoint:
    checkpoint = Checkpoint(path, {})
    try:
        with safe_open(path, framework="pt") as file:
            checkpoint.metadata = file.metadata() or {}
            for name in file.keys():  # noqa: SIM118 (not a dict)
                tensor = file.get_tensor(name)
                checkpoint.tensors[name] = DenseWeight.of(tensor if mapped else tensor.clone())
    except (SafetensorError, RuntimeError, ValueError, TypeError, AttributeError) as error:
        if _is_as_long_as_it_says(path):
            cause = f"safetensors cannot read it ({first_line(error)}); use a GGUF, BF16, F16, F32 or FP8 file"
        else:
            cause = f"the file is truncated or damaged ({first_line(error)}); download it again"
        raise SanaError(f"{path}: {cause}") from error
    return checkpoint


def _is_as_long_as_it_says(path: Path) -> bool:
    """Such a file is whole, though it may hold a type that is newer than the libraries here."""
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        header = file.read(min(header_bytes, _MAX_HEADER_BYTES))
    try:
        entries = json.loads(header)
        data_bytes = max(entry["data_offsets"][1] for name, entry in entries.items() if name != "__metadata__")
        return path.stat().st_size == 8 + header_bytes + data_bytes
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
