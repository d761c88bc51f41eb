"""Preview colours for the running job, from the DC-AE that its workflow names."""

from functools import lru_cache
from pathlib import Path

import comfy.model_management

from ...sana_core.autoencoder import inference, preview
from ...sana_core.errors import SanaError, log
from ...sana_core.models.building import build_autoencoder
from ...sana_core.runtime.devices import is_out_of_memory
from ...sana_core.weights.components import Component
from ...sana_core.weights.folders import open_component
from . import current_prompt, folders
from .patcher import dtype_for


def colours() -> preview.Colours | None:
    """The sampler may run before the VAE loader does, so this goes by the file's name and not by the loaded VAE."""
    loaders = (node for node in current_prompt.graph().values() if node.get("class_type") == "SanaSprintVAELoader")
    for loader in loaders:
        try:
            path = folders.path(Component.VAE.comfy_folder, loader["inputs"].get("vae_name"))
        except SanaError:  # an idle loader, or one whose name comes from another node
            continue
        return _fitted(path, path.stat().st_mtime_ns)
    return None


@lru_cache(maxsize=16)
def _fitted(path: Path, modified: int) -> preview.Colours | None:
    management = comfy.model_management
    device = management.vae_device()
    try:
        vae = build_autoencoder(open_component(path, Component.VAE), dtype_for(Component.VAE, device, "auto"))
        vae.graphs.enabled, vae.raise_if_cancelled = False, management.throw_exception_if_processing_interrupted
        management.free_memory(
            management.module_size(vae) + inference.working_bytes(vae, preview.SIDE, preview.SIDE), device
        )
        return preview.fit_colours(vae.to(device))
    except (SanaError, RuntimeError, MemoryError) as error:
        if not isinstance(error, SanaError) and not is_out_of_memory(error):
            raise
        log.warning("There are no previews with %s (%s)", path.name, str(error).partition("\n")[0])
        return None
