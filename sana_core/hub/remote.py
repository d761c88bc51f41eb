"""Requests that can be watched and cancelled, which older versions of huggingface_hub have no hook for."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import cache
from .catalogue import File

_GATED = "; if the repository is gated, accept its terms on its page and set HF_TOKEN"
_ADVICE = {401: _GATED, 403: _GATED, 404: ", so the pinned file is gone; look for an update of sana-sprint"}
_MIRROR = "or set HF_ENDPOINT to a mirror"


class UnavailableError(Exception):
    """The message is the cause, in the user's terms."""


def pinned(file: File, on_wait: Callable[[str], None]) -> File:
    """Return the file with its path, commit, size and hash. Where pins.json has no hash, the hub is asked."""
    if file.hash:
        return file
    listed = _ask("list_files", on_wait, repo_id=file.repository, revision=file.revision)
    if (path := cache.shortest_match(file.path, listed)) is None:
        raise UnavailableError(f"{file.repository} does not list {file.path}")
    return replace(file, path=path, **listed[path])


def transfer(file: File, target: Path, force: bool, on_bytes: Callable[[int, str], None]) -> None:
    """Fetch the file to `target`, its place in the cache. `on_bytes` gets its size so far, and why that stalls."""
    if file.address:
        return _ask("from_url", lambda cause: on_bytes(0, cause), url=file.url, target=str(target))
    blobs = cache.folder_of(file.repository) / "blobs"
    size = 0
    others = set(blobs.glob("*.incomplete"))

    def report(cause: str) -> bool:
        nonlocal size
        before = size
        with suppress(OSError, ValueError):  # There is no partial file at the start, or at the end.
            size = max(blobs.glob(f"{file.hash}*.incomplete"), key=lambda path: path.stat().st_mtime).stat().st_size
        on_bytes(size, cause)
        return size > before

    try:
        _ask(
            "from_hub",
            report,
            repo_id=file.repository,
            filename=file.path,
            revision=file.revision,
            cache_dir=str(cache.root()),
            force_download=force,
        )
    finally:
        # Newer clients give each partial file a name of its own, and never resume one.
        for partial in set(blobs.glob(f"{file.hash}.*.incomplete")) - others:
            with suppress(OSError):
                partial.unlink()


def _ask(request: str, on_wait: Callable[[str], bool | None], **arguments: Any) -> Any:
    """Return the result of one of child.py's functions.

    `on_wait` gets the cause of the last failure, until it returns True for progress. It may raise to cancel.
    """
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise UnavailableError("offline mode is on (HF_HUB_OFFLINE)")
    # A thread cannot be stopped while it waits for a server, so this runs our own script in the same Python.
    command = [sys.executable, str(Path(__file__).with_name("child.py")), json.dumps([request, arguments])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            messages = (json.loads(line) for line in child.stdout or () if line.startswith(b'{"'))
            cause = ""
            while "waiting" in (answer := next(messages, dict[str, Any]())):
                cause = answer["waiting"] or cause
                cause = "" if on_wait(cause) else cause
        finally:
            child.kill()
    if "result" in answer:
        return answer["result"]
    if not answer:
        raise UnavailableError(f"the process that fetches it ended with code {child.returncode}")
    if status := answer["status"]:
        raise UnavailableError(f"the hub answered HTTP {status}{_ADVICE.get(status, f'; wait, {_MIRROR}')}")
    unreachable = f"the hub cannot be reached ({answer['error']}); set HTTPS_PROXY to your proxy, {_MIRROR}"
    raise UnavailableError(answer["error"] if answer["is_of_the_disk"] else unreachable)
