"""Talking to the Hugging Face hub, and to GitHub. Nothing else in the project touches the network."""

import errno
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import first_line, log
from . import cache
from .catalogue import File
from .hashes import is_hash

_TIMEOUT_SECONDS = 20
_CHUNK_BYTES = 2**18
_ATTEMPTS = 5  # that bring no byte
_MAX_ATTEMPTS = 50


class UnavailableError(Exception):
    """The cause, in the user's terms."""


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    commit: str
    path: str
    size: int
    hash: str
    url: str
    is_on_hub: bool = True


def look_up(files: Sequence[File]) -> dict[File, RemoteFile]:
    """The files of one repository, at its pinned revision, or else at `main`."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise UnavailableError("offline mode is on (HF_HUB_OFFLINE)")
    if files[0].address:
        return {file: _off_the_hub(file) for file in files}
    repository, pinned = str(files[0].repository), files[0].revision
    try:
        return _at_revision(files, pinned)
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it has
        if pinned == "main" or (not isinstance(error, UnavailableError) and _status(error) != 404):
            raise
    found = _at_revision(files, "main")
    log.warning(
        "%s no longer has these files at revision %s. Taking main, checked against the hub's own hashes",
        repository,
        pinned[:7],
    )
    return found


def _off_the_hub(file: File) -> RemoteFile:
    """Such a file has only its pin to be checked against, so no other revision will do."""
    size = file.size
    if size is None:
        with _get(file.url, 0, is_on_hub=False) as (response, _):
            size = int(response.headers.get("Content-Length", 0))
    if not size or file.hash is None:
        raise UnavailableError(f"{file.site} gives no size for {file.path}")
    return RemoteFile(str(file.repository), file.revision, file.path, size, file.hash, file.url, is_on_hub=False)


def _at_revision(files: Sequence[File], revision: str) -> dict[File, RemoteFile]:
    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url

    repository = str(files[0].repository)
    info = HfApi().model_info(repository, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS)
    listed = {each.rfilename: each for each in info.siblings or ()}
    commit = info.sha if revision == "main" else revision
    if commit is None or not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise UnavailableError(f"the hub names no commit for {repository}")
    found = {}
    for file in files:
        # A listed path becomes a path on this machine.
        path = cache.shortest_match(file.path, (each for each in listed if not re.search(r"^/|\.\.|[\\:]", each)))
        if path is None:
            raise UnavailableError(f"{repository} does not list {file.path}")
        url = hf_hub_url(repository, path, revision=commit)
        size, digest = listed[path].size, getattr(listed[path].lfs, "sha256", None)
        if file.hash and revision == file.revision:
            size, digest = file.size, file.hash
        if not (size and digest):
            metadata = get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
            size, digest = metadata.size, metadata.etag
        if size is None or digest is None or not is_hash(digest):
            raise UnavailableError(f"the hub gives no hash to check {file.path} against")
        found[file] = RemoteFile(repository, commit, path, size, digest, url)
    return found


def transfer(remote: RemoteFile, partial: Path, on_bytes: Callable[[int], None]) -> None:
    """Go on filling `partial`. `on_bytes` hears how many it holds, and may raise to cancel.

    The hub's own function cannot report progress or be cancelled in all the versions that ComfyUI comes with.
    """
    partial.touch()
    fruitless = 0
    for _ in range(_MAX_ATTEMPTS):
        before = partial.stat().st_size
        if before >= remote.size:
            return
        try:
            _append(remote, partial, on_bytes)
            failure: Exception = ConnectionError("the file ended early")
        except Exception as error:
            if not _may_pass(error):
                raise
            failure = error
        fruitless = 0 if partial.stat().st_size > before else fruitless + 1
        if fruitless == _ATTEMPTS:
            break
        time.sleep(0.2 * fruitless**2)
    if partial.stat().st_size < remote.size:
        raise failure


def _append(remote: RemoteFile, partial: Path, on_bytes: Callable[[int], None]) -> None:
    held = partial.stat().st_size
    on_bytes(held)
    with _get(remote.url, held, remote.is_on_hub) as (response, chunks), partial.open("r+b") as file:
        file.seek(held if response.status_code == 206 else 0)  # any other answer starts from the first byte
        file.truncate()
        for chunk in chunks:
            file.write(chunk)
            on_bytes(min(file.tell(), remote.size))
            if file.tell() > remote.size:  # this is not the file, as its hash will show
                return


@contextmanager
def _get(url: str, start: int, is_on_hub: bool) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """Through the client's own session, for the user's proxy and certificates. Only the hub gets their token."""
    from huggingface_hub import get_session
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

    headers = (build_hf_headers() if is_on_hub else {}) | {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    session: Any = get_session()
    is_httpx = callable(session.stream)  # before version 1, the client used requests
    if is_httpx:
        opened = session.stream("GET", url, headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True)
    else:
        opened = session.get(url, headers=headers, timeout=_TIMEOUT_SECONDS, stream=True)
    with opened as response:
        hf_raise_for_status(response)
        read = response.iter_bytes if is_httpx else response.iter_content
        yield response, read(_CHUNK_BYTES)


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _may_pass(error: Exception) -> bool:
    """A broken connection or a busy hub, and not a refusal or a trouble with the disk."""
    if status := _status(error):
        return status >= 500 or status in (408, 429)
    return not (type(error) in (OSError, PermissionError) and getattr(error, "errno", None))


def cause_of(error: BaseException, site: str) -> str:
    from huggingface_hub.errors import GatedRepoError

    chain = [error]
    while chain[-1].__cause__ and len(chain) < 10:
        chain.append(chain[-1].__cause__)
    for link in chain:
        if isinstance(link, UnavailableError):
            return str(link)
        if isinstance(link, GatedRepoError):
            return "the repository is gated; accept its terms on its page, then set HF_TOKEN"
        if status := _status(link):
            return f"{site} refused it (HTTP {status})"
        if isinstance(link, OSError) and link.errno == errno.ENOSPC:
            return f"the disk that holds {cache.root()} is full (see HF_HOME)"
        if isinstance(link, OSError) and link.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            return f"{cache.root()} cannot be written (see HF_HOME)"
    return f"{site} could not be reached, or the connection broke ({first_line(chain[-1])})"
