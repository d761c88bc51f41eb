"""The loaders' file lists."""

import os
from pathlib import Path

import folder_paths

from ...sana_core.errors import SanaError, log
from ...sana_core.hub.catalogue import File
from ...sana_core.hub.comfyui import MODEL_FOLDERS, TINY_VAE_FOLDER
from ...sana_core.weights.components import Component
from ...sana_core.weights.folders import MODEL_SUFFIXES
from ...sana_core.weights.shards import one_per_model
from .. import hub_names, offers

# Where else a loader looks. A file in checkpoints holds a whole model.
_OTHER_FOLDERS = {folder: ["checkpoints"] for folder in MODEL_FOLDERS.values()}
_OTHER_FOLDERS[MODEL_FOLDERS[Component.VAE]].append(TINY_VAE_FOLDER)
_OTHER_FOLDERS[MODEL_FOLDERS[Component.DENOISER]].append("sana")  # where ComfyUI_ExtraModels downloads to


def _key(folder: str) -> str:
    """Our own key over the stock folders: extra_model_paths.yaml applies, and the stock loaders see no GGUF."""
    key, known = f"sana_sprint_{folder}", folder_paths.folder_names_and_paths
    roots = known[folder][0] if folder in known else [os.path.join(folder_paths.models_dir, folder)]
    known[key] = (roots, set(MODEL_SUFFIXES))
    return key


def _listed(folder: str) -> list[str]:
    """With forward slashes on every system, so that a workflow means the same wherever it was saved."""
    return one_per_model(name.replace(os.sep, "/") for name in folder_paths.get_filename_list(_key(folder)))


def _in_folder(folder: str, name: str) -> Path | None:
    key = _key(folder)
    found = folder_paths.get_full_path(key, name) or folder_paths.get_full_path(key, name.replace("\\", "/"))
    return Path(found) if found else None


def _stand_ins(folder: str, listed: list[str]) -> dict[str, str]:
    return hub_names.stand_ins(folder, listed, lambda name: _in_folder(folder, name) or Path(name))


def names(folder: str) -> list[str]:
    listed = _listed(folder)
    found = [*listed, *_stand_ins(folder, listed)]
    for other in _OTHER_FOLDERS.get(folder, ()):
        found += [name for name in _listed(other) if "sana" in name.lower()]
    # TAESANA's two files are one entry.
    return [name for name in dict.fromkeys(found) if not _is_a_second_half(name, found)]


def _is_a_second_half(name: str, listed: list[str]) -> bool:
    return "taesana_encoder" in name and name.replace("taesana_encoder", "taesana_decoder") in listed


def find(folder: str, name: str) -> Path | None:
    if found := _in_folder(folder, name):
        return found
    if stand_in := _stand_ins(folder, _listed(folder)).get(name.replace("\\", "/")):
        return _in_folder(folder, stand_in)
    return next(filter(None, (_in_folder(other, name) for other in _OTHER_FOLDERS.get(folder, ()))), None)


def path(folder: str, name: str) -> Path:
    """`find`, for a file that must be there."""
    found = find(folder, str(name))
    if found is None:
        raise SanaError(_missing(folder, str(name)))
    if found.name != Path(str(name).replace("\\", "/")).name:
        log.warning("%s is not in models/%s, so %s is taken for it", name, folder, found.name)
    return found


def validate(folder: str, name: str | None) -> bool | str:
    """In place of ComfyUI's own check, which refuses the other separator and does not say where files come from."""
    is_linked = name is None  # another node will give the name
    return True if is_linked or find(folder, str(name)) else _missing(folder, str(name))


def input_file(name: str) -> Path | None:
    """The file of that name in ComfyUI's input folder, which a name cannot lead out of."""
    folder = os.path.abspath(folder_paths.get_input_directory())
    found = Path(os.path.abspath(os.path.join(folder, name.replace("\\", "/"))))
    return found if found.is_relative_to(folder) and os.path.isfile(found) else None


def place_of(file: File) -> Path:
    """Where a published file lies, or else where it should go."""
    folder = MODEL_FOLDERS[file.component]
    roots = [Path(root) for root in folder_paths.folder_names_and_paths[folder][0]]
    # Shards and their tokenizer must stay together.
    top = file.placed_name.partition("/")[0]
    if file.is_optional:
        top = next(each.placed_name for each, _ in offers.published_files(folder))
    holding = (root for root in roots if (root / top).exists())
    named_so = (root for root in roots if root.name == folder)  # and not by its older name, such as unet
    return (next(holding, None) or next(named_so, roots[0])) / file.placed_name


def _missing(folder: str, name: str) -> str:
    ending = "/" + name.replace("\\", "/").lower()
    for each in names(folder):
        if f"/{each}".lower().endswith(ending) or ending.endswith(f"/{each}".lower()):
            return f"{name}: is not in models/{folder}; choose {each}, if that is the same file"
    mend = offers.how_to_get(folder, ending) or "put it there, or choose another file"
    return f"{name}: is not in models/{folder}; {mend}"
