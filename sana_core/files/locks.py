"""Whether a folder has locks."""

import uuid
from contextlib import suppress
from pathlib import Path


def can_lock(folder: Path) -> bool:
    """Some network drives have no locks, and older versions of filelock take that for a lock that is held."""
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
