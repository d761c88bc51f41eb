"""Reading safetensors, whole or in shards."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..errors import SanaError
from .checkpoint import Checkpoint, Stored, list_some

SHARD = re.compile(r"(?P<stem>.*-)(?P<number>\d{5})(?P<tail>-of-(?P<total>\d{5})(\.\w+)?\.safetensors)", re.IGNORECASE)
INDEX = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.IGNORECASE)


def read_safetensors(path: Path) -> Checkpoint:
    """Read a single file, or the whole model that an index or any one of its shards belongs to."""
    checkpoint = Checkpoint(path, {})
    for shard in shards(path):
        if not shard.is_file():
            raise SanaError(f"{path}: the shard {list_some([shard.name])} is missing; put it in the same folder")
        try:
            with safe_open(shard, framework="pt") as file:
                names = file.keys()
                if repeated := checkpoint.tensors.keys() & names:
                    raise checkpoint.damaged(f"tensor {list_some(repeated)} is in two shards")
                checkpoint.tensors.update({name: Stored.of(file.get_tensor(name)) for name in names})
                checkpoint.metadata.update(file.metadata() or {})
        except (SafetensorError, RuntimeError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0][:160]
            raise SanaError(f"{shard}: the file is truncated or damaged ({cause}); download it again") from error
    return checkpoint


def shards(path: Path) -> list[Path]:
    if INDEX.fullmatch(path.name):
        try:
            names = json.loads(path.read_bytes())["weight_map"].values()
            return [path.parent / Path(name).name for name in sorted(set(names))]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OSError) as error:
            raise SanaError(f"{path}: this index of shards is damaged; download it again") from error
    if match := SHARD.fullmatch(path.name):
        numbers = range(1, max(1, int(match["total"])) + 1)
        return [path.with_name(f"{match['stem']}{number:05d}{match['tail']}") for number in numbers]
    return [path]
