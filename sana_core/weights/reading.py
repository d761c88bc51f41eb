"""Opening a model file by what it holds, whatever it is called."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import SanaError
from .checkpoint import Checkpoint
from .gguf_file import read_gguf
from .safetensors_file import INDEX, read_safetensors
from .torch_file import read_torch

_MAX_CONFIG_BYTES = 2**20


def read_checkpoint(path: Path) -> Checkpoint:
    """The file's tensors under the file's own names. Only the header is read; the rest is mapped."""
    try:
        with path.open("rb") as file:
            head = file.read(256)
        if head.startswith(b"GGUF"):
            return read_gguf(path)
        if head.startswith(b"PK\x03\x04"):
            return read_torch(path)
        if _is_safetensors(head) or INDEX.fullmatch(path.name):
            return read_safetensors(path)
    except FileNotFoundError:
        raise SanaError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise SanaError(
            f"{path}: cannot be read ({error.strerror or error}); check its path and permissions"
        ) from error
    raise SanaError(f"{path}: {failed_download(head) or _what_else(head)}")


def _is_safetensors(head: bytes) -> bool:
    """The header's length, then the header. Text can have a brace there too, but no zero before it."""
    return head[8:9] == b"{" and b"\0" in head[:8]


def failed_download(head: bytes) -> str | None:
    """What came in the file's place, and what to do, if its first bytes show that."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "the file is empty; download it again"
    if text.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the file; run `git lfs pull` or download the file itself"
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "this is an HTML page, not the file; use the page's download link"
    if len(head) > 8 and not any(head):
        return "the file starts with zeros, as an unfinished download does; download it again"
    return None


def _what_else(head: bytes) -> str:
    if head.startswith(b"\x80\x02\x8a\x0a"):
        return "this is PyTorch's format from before 1.6, which is not safe to open; save it again as safetensors"
    if len(head) < 9:
        return "the file is truncated; download it again"
    return "this is not a GGUF, safetensors or PyTorch model; check that you have the right file"


def config_beside(path: Path, name: str = "config.json") -> dict[str, Any]:
    config_path = path.with_name(name)
    if not config_path.is_file() or config_path.stat().st_size > _MAX_CONFIG_BYTES:
        return {}
    try:
        config = json.loads(config_path.read_bytes())  # from bytes, so that a BOM or UTF-16 reads the same
    except (ValueError, OSError, RecursionError) as error:
        raise SanaError(f"{config_path}: is not readable JSON ({error}); mend or remove it") from error
    if not isinstance(config, dict):
        raise SanaError(f"{config_path}: is not a JSON object of settings; mend or remove it")
    return {key: _as_meant(value) for key, value in config.items()}


def _as_meant(value: Any) -> Any:
    """Edited by hand, 16 may have become "16" or 16.0."""
    if isinstance(value, str):
        value = value.strip()
        with suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
