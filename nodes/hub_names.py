"""A published file that a browser saved under the hub's name, where the templates expect ours."""

import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ..sana_core.errors import SanaError
from ..sana_core.files.versions import FileVersion
from ..sana_core.hub.catalogue import File
from ..sana_core.weights.access import Access
from ..sana_core.weights.components import Component
from ..sana_core.weights.kinds import components_in, is_sprint
from ..sana_core.weights.reading import read_checkpoint
from .offers import published_files

_WIDTH_OF_1_6B = 2240


def stand_ins(folder: str, names: Iterable[str], path_of: Callable[[str], Path]) -> dict[str, str]:
    """From our name to that of the file which is there. The denoisers and DC-AE all have one name on the hub."""
    names, found = list(names), {}
    for file, pattern in _saved_names(folder).items():
        if file.placed_name in names:
            continue
        candidates = {name: FileVersion.of(path_of(name)) for name in filter(pattern.fullmatch, names)}
        fitting = [name for name, version in candidates.items() if _holds(version, file)]
        if fitting:
            found[file.placed_name] = max(fitting, key=lambda name: path_of(name).stat().st_size == file.size)
    return found


@functools.cache
def _saved_names(folder: str) -> dict[File, re.Pattern[str]]:
    """For the files that we rename. A browser numbers a second download of the same name."""
    patterns = {}
    for file, _ in published_files(folder):
        name = Path(file.path)
        if file.repository is not None and name.name != file.placed_name:
            patterns[file] = re.compile(rf"{re.escape(name.stem)}( ?\(\d+\)|[-_]\d+)?{re.escape(name.suffix)}")
    return patterns


@functools.lru_cache(maxsize=64)
def _holds(version: FileVersion, file: File) -> bool:
    try:
        tensors = components_in(read_checkpoint(version.path, Access.HEADER)).get(file.component, {})
    except SanaError:
        return False
    if file.component is Component.VAE:
        is_lite = "decoder.conv_out.conv.weight" in tensors
        return bool(tensors) and is_lite == ("lite" in file.placed_name)
    if file.component is Component.GEMMA:
        return bool(tensors)
    table = tensors.get("scale_shift_table")
    return table is not None and is_sprint(tensors) and (_WIDTH_OF_1_6B in table.shape) == ("1.6b" in file.placed_name)
