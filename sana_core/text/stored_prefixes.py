"""The instruction's KV cache on disk. On a CPU, computing it costs every new process 5 to 25 s."""

import hashlib
import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from .. import __version__
from ..errors import SanaError
from ..files.writing import replacing
from ..models.gemma import Gemma

Prefix = tuple[Tensor, Tensor]  # the row of BOS, and the keys and values

_LEAST_WORK = 10**10  # bytes of weights times tokens; less is computed sooner than it is looked up
_MOST_FILES = 8
_DIGEST_BYTES = 32


def stored_prefix(gemma: Gemma, ids: tuple[int, ...], compute: Callable[[], Prefix]) -> Prefix:
    """Return what `compute` gives, from the disk if it is there. A damaged file counts as absent."""
    if gemma.device.type != "cpu" or len(ids) * sum(each.nbytes for each in gemma.parameters()) < _LEAST_WORK:
        return compute()
    path = _folder() / f"{_name(gemma, ids)}.kv"
    with suppress(OSError):
        contents = path.read_bytes()
        if _digest(path, contents[_DIGEST_BYTES:]) == contents[:_DIGEST_BYTES]:
            return torch.load(io.BytesIO(contents[_DIGEST_BYTES:]), weights_only=True)
    prefix, buffer = compute(), io.BytesIO()
    torch.save(prefix, buffer)
    with suppress(OSError, SanaError):  # The cache may be read-only or full.
        with replacing(path) as scratch:
            scratch.write_bytes(_digest(path, buffer.getvalue()) + buffer.getvalue())
        for old in sorted(path.parent.glob("*.kv"), key=lambda each: each.stat().st_mtime_ns)[:-_MOST_FILES]:
            old.unlink()
    return prefix


def _folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "sana-sprint")


def _name(gemma: Gemma, ids: tuple[int, ...]) -> str:
    """The weights are read as they are in memory, where ComfyUI may have patched them."""
    tensors = [gemma.embed([ids]), *gemma.parameters()]
    checksums = [(each.dtype, zlib.crc32(each.contiguous().view(torch.uint8).numpy().data)) for each in tensors]
    return hashlib.sha256(repr((__version__, gemma.dtype, gemma.sizes, checksums)).encode()).hexdigest()[:32]


def _digest(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()
