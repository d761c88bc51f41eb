"""The loaders' file lists."""

import os
from pathlib import Path

import folder_paths

from ...sana_core.errors import SanaError
from ...sana_core.weights.folders import MODEL_SUFFIXES, one_per_model
from .. import sources


def _key(folder: str) -> str:
    """Our own key over the stock folders: extra_model_paths.yaml applies, and the stock loaders see no GGUF."""
    key, known = f"sana_sprint_{folder}", folder_paths.folder_names_and_paths
    known[key] = (known[folder][0], set(MODEL_SUFFIXES))
    return key


def names(folder: str) -> list[str]:
    """With forward slashes on every system, so that a workflow means the same wherever it was saved."""
    return one_per_model(name.replace(os.sep, "/") for name in folder_paths.get_filename_list(_key(folder)))


def path(folder: str, name: str) -> Path:
    key, portable = _key(folder), str(name).replace("\\", "/")
    found = folder_paths.get_full_path(key, str(name)) or folder_paths.get_full_path(key, portable)
    if found is None:
        raise SanaError(f"{name}: is not in models/{folder}; {_mend(folder, portable)}")
    return Path(found)


def validate(folder: str, name: str | None) -> bool | str:
    """In place of ComfyUI's own check, which refuses the other separator and does not say where files come from."""
    try:
        return name is None or bool(path(folder, name))  # None: another node will give the name
    except SanaError as error:
        return str(error)


def _mend(folder: str, name: str) -> str:
    ending = f"/{name}".lower()
    moved = [
        each for each in names(folder) if f"/{each}".lower().endswith(ending) or ending.endswith(f"/{each.lower()}")
    ]
    if moved:
        return f"choose {moved[0]}, if that is the same file"
    return sources.how_to_get(folder, name) or "put it there, or choose another file"
