"""Pictures on their way out of ComfyUI: into its output folder, or straight to a client."""

import itertools
import re
import struct
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import folder_paths
from comfy.cli_args import args

from ...sana_core.errors import refusing
from ...sana_core.files.writing import check_writable, write_new
from .. import current_prompt

_PICTURE_EVENT = 1  # ComfyUI's binary message for a preview
_JPEG = 1
_PNG = 2


def writes_metadata() -> bool:
    return not args.disable_metadata


def workflow_notes(prompt: Any, extras: dict[str, Any] | None) -> dict[str, Any]:
    if not writes_metadata():
        return {}
    if prompt is None:
        return extras or {}
    # ComfyUI notes each node's fingerprint in the graph, and would trust it if that graph were posted again.
    graph = {key: {name: node[name] for name in node if name != "is_changed"} for key, node in prompt.items()}
    return {"prompt": graph} | (extras or {})


def _formatted_date(pattern: str) -> str:
    # The page fills a date in as it queues a job, but not in a prefix from a link or from the API.
    now = datetime.now()
    values = {"M": now.month, "d": now.day, "h": now.hour, "m": now.minute, "s": now.second}
    pattern = re.sub(r"yyyy|yy", lambda found: str(now.year)[-len(found[0]) :], pattern)
    return re.sub(r"([Mdhms])\1?", lambda found: str(values[found[1]]).zfill(len(found[0])), pattern)


def save(files: Iterable[bytes], suffix: str, prefix: str, width: int, height: int) -> list[dict[str, str]]:
    """Save under the names that Save Image gives, and return them as the frontend lists pictures."""
    prefix = re.sub(r"%date:([^%]+)%", lambda found: _formatted_date(found[1]), prefix)
    root = folder_paths.get_output_directory()
    # ComfyUI raises the bare class for a prefix that leaves the folder.
    with refusing(f"filename_prefix {prefix!r} names no place inside the output folder; change it", Exception):
        folder, stem, counter, subfolder, _ = folder_paths.get_save_image_path(prefix, root, width, height)
    saved = []
    counters = itertools.count(counter)
    for number, data in enumerate(files):
        name = stem.replace("%batch_num%", str(number))
        # Another process may have the name, and ComfyUI's counter does not see names with %batch_num%.
        for counter in counters:
            path = Path(folder, f"{name}_{counter:05}_.{suffix}")
            check_writable(path)
            if write_new(path, data):
                break
        saved.append({"filename": path.name, "subfolder": subfolder, "type": "output"})
    return saved


def send(files: Iterable[bytes], suffix: str) -> None:
    """Send pictures to the job's client. The message has no code for WebP, but browsers go by the first bytes."""
    server = current_prompt.server()
    if server and server.client_id:  # With no id, it would go to everyone.
        for data in files:
            header = struct.pack(">I", _JPEG if suffix == "jpg" else _PNG)
            server.send_sync(_PICTURE_EVENT, header + data, server.client_id)
