"""Importing PyTorch for a command whose wait is mostly that."""

import ctypes
import gc
import importlib
import os
import sys
import threading
from contextlib import suppress


def import_torch(device: str | None) -> None:
    if "torch" in sys.modules:
        return
    if device in (None, "auto") or str(device).startswith("cuda"):
        os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # as PyTorch sets it before it starts the driver
        threading.Thread(target=_start_nvidias_driver).start()
    # Its objects live to the end. Searching them for garbage would cost half a second, and as much at exit.
    gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        gc.freeze()
        gc.enable()


def _start_nvidias_driver() -> None:
    with suppress(OSError):  # there is none
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0)
