"""Writing files so that neither a crash nor another process leaves half of one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ..errors import SanaError, explaining

_MAX_NAME_BYTES = 255


def writing_to(target: Path) -> AbstractContextManager[None]:
    return explaining(f"{target}: cannot be written", "choose another place", OSError)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path beside `target`; it takes the target's place only if the block succeeds."""
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    with writing_to(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if os.path.isfile(target):  # A protected file is not replaced, and any other keeps its permissions.
                check_writable(target)
                scratch.touch(0o600)
                shutil.copymode(target, scratch)
            yield scratch
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)


def write_whole(target: Path, data: bytes) -> None:
    with replacing(target) as scratch:
        scratch.write_bytes(data)


def write_new(target: Path, data: bytes) -> bool:
    """Write a file under a name that no other process can take meanwhile. Return False if it is taken already."""
    with writing_to(target):
        try:
            target.touch(exist_ok=False)
        except FileExistsError:
            return False
    try:
        write_whole(target, data)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return True


def link_or_copy(source: Path, target: Path, may_link: bool = True) -> None:
    with replacing(target) as scratch:
        if may_link:
            with suppress(OSError):
                os.link(source.resolve(), scratch)  # A link costs no space.
                return
        shutil.copyfile(source, scratch)


def remove_scraps(folder: Path) -> None:
    """Remove the scratch files of a process that was killed."""
    for scrap in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        scrap.unlink(missing_ok=True)


def check_writable(target: Path) -> None:
    """Refuse a target that cannot be written, so that this shows before the work and not after it."""
    try:
        is_nameable = all(len(os.fsencode(name)) <= _MAX_NAME_BYTES and "\0" not in name for name in target.parts)
    except UnicodeError:
        is_nameable = False
    if not is_nameable:
        raise SanaError(f"{target.name[:80]!a}: is too long or cannot be a file's name; choose a plainer one")
    if os.path.isdir(target):
        raise SanaError(f"{target}: is a folder; give the name of a file")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise SanaError(f"{target}: is there already and is read-only; choose another name, or allow writing to it")
    if target.parts[:1] == ("~",) and not os.path.isdir("~"):
        raise SanaError(f"{target}: would make a folder called ~; write your home folder's path in full")
    existing = next((folder for folder in target.absolute().parents if os.path.exists(folder)), target.parent)
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise SanaError(f"{target}: cannot be written, as {existing} is not a writable folder; choose another place")


def can_lock(folder: Path) -> bool:
    """Return whether the drive has locks. Older versions of filelock take their lack for a lock that is held."""
    from filelock import FileLock

    trial = folder / f".{uuid.uuid4().hex}.lock"
    try:
        with FileLock(trial, timeout=0):
            return True
    except (OSError, NotImplementedError):
        return False
    finally:
        with suppress(OSError):
            trial.unlink()


def cache_folder() -> Path:
    """Return where to keep what is slow to compute and safe to lose."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "sana-sprint")
