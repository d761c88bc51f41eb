"""The loaders' file lists."""

from pathlib import Path

import folder_paths

from ...sana_core.errors import SanaError
from ...sana_core.parts import Part
from ...sana_core.weights.folders import MODEL_SUFFIXES, one_per_model


def _key(part: Part) -> str:
    """Our own key over the stock folders: extra_model_paths.yaml applies, and the stock loaders see no GGUF."""
    key, known = f"sana_sprint_{part.comfy_folder}", folder_paths.folder_names_and_paths
    known[key] = (known[part.comfy_folder][0], set(MODEL_SUFFIXES))
    return key


def names(part: Part) -> list[str]:
    return one_per_model(folder_paths.get_filename_list(_key(part)))


def path(part: Part, name: str) -> Path:
    found = folder_paths.get_full_path(_key(part), name)
    if found is None:
        raise SanaError(f"{name}: is not in models/{part.comfy_folder}; put it there, or choose another file")
    return Path(found)
