"""The loaders' file lists."""

from pathlib import Path

import folder_paths

from ...sana_core.errors import SanaError
from ...sana_core.weights.folders import MODEL_SUFFIXES, one_per_model


def _key(folder: str) -> str:
    """Our own key over the stock folders: extra_model_paths.yaml applies, and the stock loaders see no GGUF."""
    key, known = f"sana_sprint_{folder}", folder_paths.folder_names_and_paths
    known[key] = (known[folder][0], set(MODEL_SUFFIXES))
    return key


def names(folder: str) -> list[str]:
    return one_per_model(folder_paths.get_filename_list(_key(folder)))


def path(folder: str, name: str) -> Path:
    found = folder_paths.get_full_path(_key(folder), name)
    if found is None:
        raise SanaError(f"{name}: is not in models/{folder}; put it there, or choose another file")
    return Path(found)
