"""ComfyUI runs this before it imports PyTorch, and outside the pack, so it can import neither."""

import importlib.util
import sys
import threading
from contextlib import suppress
from pathlib import Path

_PIECE_BYTES = 2**24  # after each piece the thread waits for Python's lock


def _read_tritons_library() -> None:
    """Triton hashes all 400 MB before it gives any kernel. From a cold disk, that would hold up the first job."""
    with suppress(OSError, ValueError):
        triton = importlib.util.find_spec("triton")
        if triton and triton.origin:
            # Not Windows' .pyd: while that is open, ComfyUI Manager could not upgrade it.
            with (Path(triton.origin).parent / "_C" / "libtriton.so").open("rb", buffering=0) as library:
                piece = bytearray(_PIECE_BYTES)
                while library.readinto(piece):
                    pass


if "--cpu" not in sys.argv:
    threading.Thread(target=_read_tritons_library, name="sana-read-ahead", daemon=True).start()
