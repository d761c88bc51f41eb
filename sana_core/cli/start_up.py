"""Importing PyTorch for a command whose wait is mostly that."""

import gc
import sys


def import_torch() -> None:
    """PyTorch's objects live to the end. Searching them for garbage would cost half a second, twice."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import torch  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()
