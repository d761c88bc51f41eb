"""Pictures on their way out of ComfyUI: into its output folder, or straight to a client."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import comfy.model_management
import folder_paths
from comfy.cli_args import args
from torch import Tensor

from ...sana_core.errors import SanaError
from ...sana_core.files.versions import FileVersion
from ...sana_core.files.writing import check_writable, write_new
from ...sana_core.pictures import writing
from ...sana_core.runtime.devices import is_out_of_memory, upload
from . import current_prompt

_PICTURE_EVENT = 1  # ComfyUI's binary message for a preview
_JPEG, _PNG = 1, 2
_LEAST_GPU_BYTES, _MOST_GPU_BYTES = 2**21, 2**26  # from about 420 px to 2,360 px a side
_MOST_PREFIXES = 64

_File = list[bytes]  # in pieces
_Place = tuple[str, str, int, str]  # folder, stem, counter and subfolder
_next_places: dict[tuple[str, str], _Place] = {}  # by output folder and prefix
_as_we_left: dict[str, FileVersion] = {}  # their folders


def workflow_notes(prompt: Any, extras: dict[str, Any] | None) -> dict[str, Any]:
    if args.disable_metadata:
        return {}
    if prompt is None:
        return extras or {}
    # ComfyUI notes each node's fingerprint in the graph, and would trust it if that graph were posted again.
    graph = {key: {name: each for name, each in node.items() if name != "is_changed"} for key, node in prompt.items()}
    return {"prompt": graph} | (extras or {})


def encode(image: Tensor, file_format: str, notes: dict[str, Any], quality: int) -> _File:
    """A GPU that has room prepares a picture's bytes sooner than the host does, even with the trip there and back."""
    device, image = comfy.model_management.get_torch_device(), image.detach().float()
    if device.type == "cuda" and _LEAST_GPU_BYTES <= image.nbytes <= _MOST_GPU_BYTES:
        try:
            return writing.pieces(upload(image, device), file_format, notes, quality)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
    return writing.pieces(image.cpu().numpy(), file_format, notes, quality)


def save(files: Iterable[_File], suffix: str, prefix: str, width: int, height: int) -> list[dict[str, str]]:
    """Under the names that Save Image gives. Returns them as the frontend lists pictures."""
    folder, stem, counter, subfolder = _next_place(prefix, width, height)
    saved = []
    for number, pieces in enumerate(files):
        own_stem = stem.replace("%batch_num%", str(number))
        while True:  # Another process may have the name, and ComfyUI's counter does not see names with %batch_num%.
            check_writable(path := Path(folder, f"{own_stem}_{counter:05}_.{suffix}"))
            if write_new(path, pieces):
                break
            counter += 1
        saved.append({"filename": path.name, "subfolder": subfolder, "type": "output"})
        counter += 1
    _as_we_left[folder] = FileVersion.of(Path(folder))
    if "%" not in prefix:  # which may stand for the time
        _next_places[folder_paths.get_output_directory(), prefix] = folder, stem, counter, subfolder
    return saved


def _next_place(prefix: str, width: int, height: int) -> _Place:
    """ComfyUI lists the whole folder for its counter, and in a full one that takes longer than the picture did."""
    root = folder_paths.get_output_directory()
    if (place := _next_places.get((root, prefix))) and _is_as_we_left(place[0]):
        return place
    try:
        place = folder_paths.get_save_image_path(prefix, root, width, height)[:4]
    except Exception as error:  # ComfyUI raises the bare class for a prefix that leaves the folder
        raise SanaError(f"filename_prefix {prefix!r} names no place inside the output folder; change it") from error
    was_changed = place[0] in _as_we_left and not _is_as_we_left(place[0])
    # A prefix with a variable may spell another's name, and move its counter.
    if was_changed or "%" in prefix or len(_next_places) >= _MOST_PREFIXES:
        _next_places.clear()
        _as_we_left.clear()
    return place


def _is_as_we_left(folder: str) -> bool:
    return _as_we_left[folder] == FileVersion.of(Path(folder))


def send(files: Iterable[_File], suffix: str) -> None:
    """The message has no code for WebP. Browsers go by the file's own first bytes."""
    server = current_prompt.server()
    if server and server.client_id:  # with no id, it would go to everyone
        for pieces in files:
            header = struct.pack(">I", _JPEG if suffix == "jpg" else _PNG)
            server.send_sync(_PICTURE_EVENT, b"".join([header, *pieces]), server.client_id)
