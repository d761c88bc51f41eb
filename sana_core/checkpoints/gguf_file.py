"""Reading GGUF. gguf-py's reader builds objects for every vocabulary entry, which takes many seconds for Gemma."""

import json
import math
import mmap
import os
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from ..devices.host_memory import empty_bytes
from ..devices.threads import Threads
from ..errors import BAD_JSON, SanaError, refusing
from ..weights.formats import FLOAT_TYPES, DenseWeight, QuantizedWeight, Weight
from ..weights.quants import block_layout
from .checkpoint import Access, Checkpoint

FORMAT_VERSION = 1  # of the files that we write, which carry it as sana.format_version

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING = 8
_ARRAY = 9
_READERS = 4
_MAX_ENTRIES = 2**16  # tensors or metadata keys; the largest Sana has under 1,500
_MAX_TEXT_BYTES = 2**26
_MAX_ARRAY = 2**21  # Gemma's vocabulary has 256,000


class _Reader:
    """Walks through the header, and then fetches the tensors."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self._file_bytes = os.fstat(file.fileno()).st_size

    def damaged(self, cause: str) -> SanaError:
        return SanaError(f"{self.path}: the GGUF header is damaged ({cause}); download the file again")

    def require(self, end: int) -> None:
        if end > self._file_bytes:
            raise SanaError(
                f"{self.path}: the file is truncated: it has {self._file_bytes:,} bytes and its header needs {end:,};"
                " download it again"
            )

    def take(self, size: int) -> bytes:
        self.require(self._file.tell() + size)
        if len(data := self._file.read(size)) < size:
            raise OSError("it ends too soon")
        return data

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def count(self, what: str, most: int, size: int = 8) -> int:
        if (number := int.from_bytes(self.take(size), "little")) > most:
            raise self.damaged(f"it claims {number:,} {what}")
        return number

    def string(self) -> str:
        return self.take(self.count("bytes of text", _MAX_TEXT_BYTES)).decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.numbers("I")
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self._scalars(kind, 1)[0]
        (kind,) = self.numbers("I")
        count = self.count("list entries", _MAX_ARRAY)
        return list(self._texts(count)) if kind == _STRING else self._scalars(kind, count)

    def _texts(self, count: int) -> Iterator[bytes]:
        """Read a vocabulary, for which `take` is too slow. If the file ends in it, the next `take` says so."""
        for _ in range(count):
            if (size := int.from_bytes(self._file.read(8), "little")) > _MAX_TEXT_BYTES:
                raise self.damaged(f"it claims {size:,} bytes of text")
            yield self._file.read(size)

    def _scalars(self, kind: int, count: int) -> list[Any]:
        if kind not in _SCALARS:
            raise self.damaged(f"unknown value type {kind}")
        return list(self.numbers(f"{count}{_SCALARS[kind]}"))

    def tensor_bytes(self, start: int, size: int, access: Access) -> Tensor:
        """Return a range of the file. A copy has memory of its own, which is freed when it is converted or left out."""
        if access is Access.HEADER:
            return torch.empty(size, dtype=torch.uint8, device="meta")
        if access is Access.MAP:
            return self._mapped[start : start + size]
        data = empty_bytes(size)
        with self.path.open("rb") as file:  # Each thread needs a position of its own.
            file.seek(start)
            if file.readinto(data.numpy()) < size:  # type: ignore[arg-type]
                raise OSError("it ends too soon")
        return data

    @cached_property
    def _mapped(self) -> Tensor:
        # The mapping is copy-on-write, as PyTorch wants a writable buffer and the file must never change.
        return torch.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY), dtype=torch.uint8)


def read_gguf(path: Path, file: BinaryIO, access: Access) -> Checkpoint:
    reader = _Reader(path, file)
    _, version = reader.numbers("II")
    if version not in (2, 3):
        raise SanaError(f"{path}: has GGUF version {version}, and only 2 and 3 are known; use another file")
    tensor_count = reader.count("tensors", _MAX_ENTRIES)
    key_count = reader.count("keys", _MAX_ENTRIES)
    metadata = {reader.string(): reader.value() for _ in range(key_count)}
    config = _sana_config(reader, metadata)
    entries = [_entry(reader) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0 or alignment % 8:
        raise reader.damaged("bad alignment")
    start = -(-file.tell() // alignment) * alignment
    reader.require(max((start + offset + size for *_, offset, size in entries), default=0))
    reader.require(sum(size for *_, size in entries))  # Tensors that overlap could fill the memory.

    # One thread cannot fill fresh memory as fast as a disk or its cache delivers. They go through the file in order.
    with Threads(_READERS, "sana-read") as pool:
        each = pool.map if access is Access.COPY else map
        contents = list(each(lambda entry: reader.tensor_bytes(start + entry[-2], entry[-1], access), entries))
    tensors: dict[str, Weight] = {}
    for (name, shape, kind, offset, _), data in zip(entries, contents, strict=True):
        if offset % 8 or name in tensors:
            raise reader.damaged(f"tensor {name!r} is misplaced or listed twice")
        if kind in FLOAT_TYPES:
            tensors[name] = DenseWeight.of(data.view(FLOAT_TYPES[kind]).view(shape))
        else:
            tensors[name] = QuantizedWeight(data.view(*shape[:-1], -1), shape, kind)
    return Checkpoint(path, tensors, metadata, config)


def restore_shapes(checkpoint: Checkpoint) -> None:
    """Give tensors the shapes that ComfyUI-GGUF's converter noted. It stores rows of 256, so that K-quants fit."""
    for name, weight in checkpoint.tensors.items():
        if (shape := checkpoint.metadata.get("comfy.gguf.orig_shape." + name)) is None:
            continue
        is_a_shape = isinstance(shape, list) and shape and all(type(size) is int and size > 0 for size in shape)
        if not is_a_shape or math.prod(shape) != math.prod(weight.shape):
            raise checkpoint.damaged(f"the shape that its header notes for tensor {name!r} does not fit it")
        checkpoint.tensors[name] = weight.reshaped(tuple(shape))


def _sana_config(reader: _Reader, metadata: dict[str, Any]) -> dict[str, Any]:
    version = metadata.get("sana.format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version < 1:
        raise reader.damaged("bad sana.format_version")
    if version > FORMAT_VERSION:
        raise SanaError(
            f"{reader.path}: has format version {version}, and this release reads up to {FORMAT_VERSION};"
            " update sana-sprint"
        )
    try:
        return dict(json.loads(metadata.get("sana.config", "{}")).items())
    except BAD_JSON:
        raise reader.damaged("sana.config is not a JSON object") from None


def _entry(reader: _Reader) -> tuple[str, tuple[int, ...], str, int, int]:
    """Return the next tensor's name, shape, type, offset and size in bytes."""
    from gguf import GGMLQuantizationType

    name = reader.string()
    shape = reader.numbers("Q" * reader.count("dimensions", 8, size=4))[::-1] or (1,)
    code, offset = reader.numbers("IQ")
    with refusing(f"{reader.path}: tensor {name!r} has the unknown type {code}; use another file", ValueError):
        kind = GGMLQuantizationType(code).name
    values, size = block_layout(kind)
    if shape[-1] % values or 0 in shape:
        raise reader.damaged(f"tensor {name!r} has the impossible shape {shape}")
    return name, shape, kind, offset, math.prod(shape) // values * size
