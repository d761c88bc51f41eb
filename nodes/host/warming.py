"""What can be got ready while ComfyUI starts, so that no job waits for it."""

import gc
import importlib
from contextlib import suppress

from . import current_prompt


def start() -> None:
    if current_prompt.server() is None:
        return
    import comfy.model_management

    from ...sana_core.models.rehearsal import start_triton

    start_triton(comfy.model_management.get_torch_device())
    with suppress(ImportError):  # a loader will report it
        importlib.import_module("gguf")
    # After a job ComfyUI searches all objects for garbage, and cannot hand out the picture meanwhile. Nearly all of
    # them are its libraries' own, which live to the end. Models are loaded later, so they are still collected.
    gc.freeze()
