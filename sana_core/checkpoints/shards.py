"""Models that are split over several files."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import SanaError

SHARD = re.compile(
    r"(?P<stem>.*-)(?P<number>\d{5})(?P<tail>-of-(?P<total>\d{5})(\.\w+)?\.(safetensors|gguf))", re.IGNORECASE
)
INDEX = re.compile(r".*\.safetensors\.index(\.\w+)?\.json", re.IGNORECASE)


def shards(path: Path) -> list[Path]:
    """Return all files of the model that an index or a shard belongs to. Any other file stands alone."""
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


def one_per_model(names: Iterable[str]) -> list[str]:
    """Return the names, with each sharded model standing once, as the first shard that is there."""
    firsts: dict[str, str] = {}
    for name in sorted(names):
        match = SHARD.fullmatch(name)
        firsts.setdefault(match["stem"] + match["tail"] if match else name, name)
    return list(firsts.values())
