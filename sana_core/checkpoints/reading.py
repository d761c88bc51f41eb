"""Opening a model file, or all of its shards. Its first bytes give its format."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import BAD_JSON, SanaError, explaining, refusing
from ..files.versions import read_one_version
from .checkpoint import Access, Checkpoint, list_some
from .gguf_file import read_gguf, restore_shapes
from .safetensors_file import read_safetensors
from .scales import join_scales
from .torch_file import read_torch

_MAX_CONFIG_BYTES = 2**20
SHARD = re.compile(
    r"(?P<stem>.*-)(?P<number>\d{5})(?P<tail>-of-(?P<total>\d{5})(\.\w+)?\.(safetensors|gguf))", re.IGNORECASE
)
INDEX = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.IGNORECASE)


def read_checkpoint(path: Path, access: Access = Access.COPY) -> Checkpoint:
    """Return the tensors of a file, or of all the shards that it belongs to, under the file's own names."""
    files = shards(path)
    if not INDEX.fullmatch(path.name) and (len(files) == 1 or _is_merged_gguf(path)):
        files = [path]
    whole = Checkpoint(path, {}, access=access)
    for file in files:
        if file != path and not file.is_file():
            raise whole.error(f"the shard {list_some([file.name])} is missing; put it in the same folder")
        shard = read_file(file, access)
        if repeated := whole.tensors.keys() & shard.tensors.keys():
            raise whole.error(f"tensor {list_some(repeated)} is in two shards; use the shards of one download")
        whole.tensors |= shard.tensors
        whole.metadata = shard.metadata | whole.metadata
        whole.config = shard.config | whole.config
        whole.sources += shard.sources
    splits = whole.metadata.get("split.count", 0)
    if isinstance(splits, int) and splits > len(files):
        raise whole.error(
            f"this is one of {splits} files of a split GGUF; keep them in one folder,"
            f" under names that end as in -00001-of-{splits:05d}.gguf"
        )
    restore_shapes(whole)
    join_scales(whole)
    return whole


def _is_merged_gguf(path: Path) -> bool:
    """Return whether a file with the name of a shard holds a whole GGUF."""
    return path.suffix.lower() == ".gguf" and not read_file(path, Access.HEADER).metadata.get("split.count")


def read_file(path: Path, access: Access = Access.COPY) -> Checkpoint:
    """Read this file alone, even if it is a shard."""
    checkpoint, version = read_one_version(path, lambda: _read_container(path, access))
    return replace(checkpoint, sources=[version], access=access)


def _read_container(path: Path, access: Access) -> Checkpoint:
    with (
        explaining(f"{path}: cannot be read", "check its path and permissions", OSError, ValueError),
        refusing(f"{path}: no such file; check the path", FileNotFoundError),
        path.open("rb") as file,
    ):
        head = file.read(256)
        file.seek(0)
        if head.startswith(b"GGUF"):
            return read_gguf(path, file, access)
        # The header follows its length. Text can have a brace there too, but no zero before it.
        if head[8:9] == b"{" and b"\0" in head[:8]:
            return read_safetensors(path, access)
        if head.startswith(b"PK\x03\x04"):
            return read_torch(path, access)
    raise SanaError(f"{path}: {failed_download(head) or _what_else(head)}")


def failed_download(head: bytes) -> str | None:
    """Return what came in the file's place, and what to do, if its first bytes show that."""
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
    with explaining(f"{config_path}: is not readable JSON", "fix or remove it", OSError, *BAD_JSON):
        config = json.loads(config_path.read_bytes())  # From bytes, a BOM or UTF-16 reads the same.
    if not isinstance(config, dict):
        raise SanaError(f"{config_path}: is not a JSON object of settings; fix or remove it")
    return {key: _as_meant(value) for key, value in config.items()}


def _as_meant(value: Any) -> Any:
    """Return the number that was meant. Edited by hand, 16 may have become "16" or 16.0."""
    if isinstance(value, str):
        value = value.strip()
        with suppress(ValueError):
            value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def shards(path: Path) -> list[Path]:
    """Return all files of the model that an index or a shard belongs to. Any other file stands alone."""
    if INDEX.fullmatch(path.name):
        with refusing(f"{path}: this index of shards is damaged; download it again", OSError, *BAD_JSON):
            names = json.loads(path.read_bytes())["weight_map"].values()
            return [path.parent / Path(name).name for name in sorted(set(names))]
    if match := SHARD.fullmatch(path.name):
        numbers = range(1, max(1, int(match["total"])) + 1)
        return [path.with_name(f"{match['stem']}{number:05d}{match['tail']}") for number in numbers]
    return [path]


def one_per_model(names: Iterable[str]) -> list[str]:
    """Return the names, with each sharded model standing once, as the first shard that is there."""
    firsts: dict[str, str] = {}
    for name in sorted(names):
        match = SHARD.fullmatch(name)
        firsts.setdefault(match["stem"] + match["tail"] if match else name, name)
    return list(firsts.values())
