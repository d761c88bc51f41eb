"""What is settled and got ready while ComfyUI starts, so that no job waits for it."""

import gc
import importlib

from ...sana_core.errors import log
from ...sana_core.runtime.fast_paths import fast_paths
from . import current_prompt


def prepare() -> None:
    if current_prompt.server() is None:
        return
    from comfy.cli_args import args

    fast_paths.pinning = not getattr(args, "disable_pinned_memory", False)
    try:
        _start_libraries()
    except Exception as error:  # ComfyUI would drop the whole pack for it; a job that meets it again reports it
        log.debug("Sana's libraries will start with its first job (%r)", error)
    # After a job ComfyUI searches all objects for garbage, and cannot hand out the picture meanwhile. Nearly all of
    # them are its libraries' own, which live to the end. Models are loaded later, so they are still collected.
    gc.freeze()


def _start_libraries() -> None:
    import comfy.model_management

    from ...sana_core.models.rehearsal import start_triton

    importlib.import_module("gguf")
    start_triton(comfy.model_management.get_torch_device(), with_png_filter=True)
