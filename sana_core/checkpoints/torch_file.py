"""Reading PyTorch's own files, without ever running the code that they can hold."""

import pickle
import pickletools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import SanaError, refusing, without_warnings
from ..weights.formats import DenseWeight
from .checkpoint import Access, Checkpoint, list_some

_TRAINING = "this is a training checkpoint, which holds more than weights"
_FIX = 'on the machine that made it, save its "state_dict" alone, as safetensors'
_MAX_DEPTH = 2
_WEIGHTS_KEYS = ("state_dict", "model_state_dict", "model", "module", "state_dict_ema", "ema")


def read_torch(path: Path, access: Access) -> Checkpoint:
    checkpoint = Checkpoint(path, {})
    saved = _load(path, mapped=access is not Access.COPY)
    saved = saved if isinstance(saved, dict) else {}
    if saved.keys() & {"optimizer", "optimizer_states", "param_groups"}:
        raise checkpoint.error(f"{_TRAINING}; {_FIX}")
    weights = next((saved[key] for key in _WEIGHTS_KEYS if isinstance(saved.get(key), dict)), saved)
    for name, tensor in _named_tensors(weights):
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
            raise checkpoint.unfit(f"its entry {list_some([name])} is not a plain tensor")
        # A pickle can describe a view that is far larger than the bytes under it.
        if tensor.nbytes > tensor.untyped_storage().nbytes():
            raise checkpoint.damaged(f"its entry {list_some([name])} is not a whole tensor")
        device = "meta" if access is Access.HEADER else "cpu"
        checkpoint.tensors[name] = DenseWeight.of(tensor.detach().to(device).contiguous())
    if not checkpoint.tensors:
        raise checkpoint.error("this PyTorch file holds no named weights; check that you have the right file")
    return checkpoint


def _named_tensors(saved: dict[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors, with the key of a nested dictionary as a prefix. The rest, such as the epoch, is left out."""
    for name, value in saved.items():
        if isinstance(name, str) and isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(name, str) and isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _named_tensors(value, f"{prefix}{name}.", depth + 1)


def _load(path: Path, mapped: bool) -> Any:
    # A damaged archive raises nearly anything.
    with (
        refusing(f"{path}: the file is truncated or damaged; download it again", Exception),
        zipfile.ZipFile(path) as archive,
    ):
        # Mapping a compressed entry would give its compressed bytes as weights.
        is_stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
        pickles = [name for name in archive.namelist() if is_stored and name.endswith("/data.pkl")]
        # This raises unless the pickle is whole, so that a refusal below is about what it holds.
        for _ in pickletools.genops(archive.read(pickles[0])) if pickles else ():
            pass
    if not pickles:
        raise SanaError(f"{path}: this is a ZIP archive, not a model; unpack it first")
    try:
        with without_warnings():
            return torch.load(str(path), map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise SanaError(f"{path}: {_TRAINING} and could run code; {_FIX}") from error
    except Exception as error:
        raise SanaError(f"{path}: PyTorch cannot read it; download it again, or save it as safetensors") from error
