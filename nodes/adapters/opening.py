"""Opening a model file as ComfyUI's flags ask."""

from pathlib import Path

import torch
from comfy.cli_args import args

from ...sana_core.checkpoints import building
from ...sana_core.checkpoints.access import Access
from ...sana_core.checkpoints.checkpoint import Checkpoint
from ...sana_core.checkpoints.folders import open_component
from ...sana_core.errors import SanaError
from ...sana_core.hub.comfyui import LOADERS
from ...sana_core.models.components import Component, WrongComponentError

_FLAG_ENDINGS = {
    Component.DENOISER: "unet",
    Component.CONTROL_NET: "unet",
    Component.GEMMA: "text_enc",
    Component.VAE: "vae",
}
_FLAG_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def open_file(path: Path, component: Component) -> Checkpoint:
    try:
        return open_component(path, component, Access.for_loading(args.mmap_torch_files and not args.disable_mmap))
    except WrongComponentError as error:
        raise SanaError(f"{error}, with the {LOADERS[error.found]}") from None


def dtype_for(component: Component, device: torch.device, wanted: str) -> torch.dtype:
    """The loader's own choice wins over flags such as --fp32-vae."""
    if wanted == "auto":
        flagged = (dtype for flag, dtype in _FLAG_DTYPES.items() if getattr(args, f"{flag}_{_FLAG_ENDINGS[component]}"))
        wanted = next(flagged, "float32" if args.force_fp32 else "auto")
    return building.dtype_for(component, device, wanted)
