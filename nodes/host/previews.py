"""Preview colours for the running job, from the DC-AE that its workflow names."""

from functools import lru_cache
from pathlib import Path

import comfy.model_management

from ...sana_core.autoencoder import inference, preview
from ...sana_core.errors import SanaError, first_line, log
from ...sana_core.hub.comfyui import MODEL_FOLDERS
from ...sana_core.models.building import build_autoencoder
from ...sana_core.runtime.devices import is_out_of_memory
from ...sana_core.weights.components import Component
from ...sana_core.weights.versions import FileVersion
from . import current_prompt, folders
from .settings import dtype_for, open_file


def colours() -> preview.Colours | None:
    """The sampler may run before the VAE loader does, so this goes by the file's name and not by the loaded VAE."""
    loaders = (node for node in current_prompt.graph().values() if node.get("class_type") == "SanaSprintVAELoader")
    folder = MODEL_FOLDERS[Component.VAE]
    for loader in loaders:
        name = loader["inputs"].get("vae_name")  # a list, if it comes from another node
        if isinstance(name, str) and (path := folders.find(folder, name)):
            return _fitted(path, FileVersion.of(path))
    return None


@lru_cache(maxsize=16)
def _fitted(path: Path, version: FileVersion) -> preview.Colours | None:
    management = comfy.model_management
    device = management.vae_device()
    try:
        vae = build_autoencoder(open_file(path, Component.VAE), dtype_for(Component.VAE, device, "auto"))
        vae.graphs.enabled, vae.raise_if_cancelled = False, management.throw_exception_if_processing_interrupted
        management.free_memory(
            management.module_size(vae) + inference.working_bytes(vae, preview.SIDE, preview.SIDE), device
        )
        return preview.fit_colours(vae.to(device))
    except (SanaError, RuntimeError, MemoryError) as error:
        if not isinstance(error, SanaError) and not is_out_of_memory(error):
            raise
        log.warning("There are no previews with %s (%s)", path.name, first_line(error))
        return None
