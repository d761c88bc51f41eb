"""Reading PyTorch's own files, without ever running the code that they can hold."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .checkpoint import Checkpoint, Stored, list_some

_TRAINING = "this is a training checkpoint, which holds more than weights"
_MEND = 'on the machine that made it, save its "state_dict" alone, as safetensors'


def read_torch(path: Path) -> Checkpoint:
    checkpoint = Checkpoint(path, {})
    saved = _load(checkpoint)
    if isinstance(saved, dict) and saved.keys() & {"optimizer", "optimizer_states", "param_groups"}:
        raise checkpoint.error(f"{_TRAINING}; {_MEND}")
    weights = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(weights, dict) or not weights:
        raise checkpoint.error("this PyTorch file holds no named weights; check that you have the right file")
    for name, tensor in weights.items():
        if not isinstance(name, str) or not _is_whole(tensor):
            raise checkpoint.damaged(f"its entry {list_some([str(name)])} is not a whole tensor")
        checkpoint.tensors[name] = Stored.of(tensor.detach().contiguous())
    return checkpoint


def _load(checkpoint: Checkpoint) -> Any:
    try:
        with zipfile.ZipFile(checkpoint.path) as archive:
            entries = archive.infolist()
        # Mapping a compressed entry would give its compressed bytes as weights.
        is_plain = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
        if is_plain and any(entry.filename.endswith("/data.pkl") for entry in entries):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return torch.load(str(checkpoint.path), map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # a damaged pickle raises nearly anything
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise checkpoint.error(f"{_TRAINING} and could run code; {_MEND}") from error
        raise checkpoint.error("the file is truncated or damaged; download it again") from error
    raise checkpoint.error("this is a ZIP archive, not a model; unpack it first")


def _is_whole(tensor: Any) -> bool:
    """A pickle can describe a view that is far larger than the bytes under it."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        return False
    return tensor.nbytes <= tensor.untyped_storage().nbytes()
