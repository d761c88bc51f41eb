"""ComfyUI runs this before it imports PyTorch, and outside the pack, so it can import neither."""

import importlib.util
import sys
import threading
from contextlib import suppress
from pathlib import Path

# Linux's names. While a file is open on Windows, ComfyUI Manager could not upgrade it.
_COMPILER_FILES = ("_C/libtriton.so", "backends/nvidia/bin/ptxas", "backends/nvidia/bin/ptxas-blackwell")
_PIECE_BYTES = 2**24  # after each piece the thread waits for Python's lock


def _read_tritons_compiler() -> None:
    """Triton gives no kernel before it has hashed its library and run ptxas. A cold disk would hold both up."""
    with suppress(OSError, ValueError):
        triton = importlib.util.find_spec("triton")
        if triton and triton.origin:
            piece = bytearray(_PIECE_BYTES)
            for name in _COMPILER_FILES:
                with (Path(triton.origin).parent / name).open("rb", buffering=0) as file:
                    while file.readinto(piece):
                        pass


if "--cpu" not in sys.argv:
    threading.Thread(target=_read_tritons_compiler, name="sana-read-ahead", daemon=True).start()
