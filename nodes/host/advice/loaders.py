"""A Sana file in one of ComfyUI's own loaders, whose errors advise an update that would not help."""

import functools
from collections.abc import Iterator

from ....sana_core.errors import SanaError
from ....sana_core.files.versions import FileVersion
from ....sana_core.hub.comfyui import LOADERS, MODEL_FOLDERS
from ....sana_core.models.building import outline
from ....sana_core.weights.access import Access
from ....sana_core.weights.components import Component
from ....sana_core.weights.kinds import components_in
from ....sana_core.weights.layouts import as_component
from ....sana_core.weights.reading import read_checkpoint
from .. import current_prompt, folders, notices

# Not Load CLIP: other models use Gemma too.
_FILE_INPUTS = {
    "unet_name": Component.DENOISER,
    "ckpt_name": Component.DENOISER,
    "vae_name": Component.VAE,
    "control_net_name": Component.CONTROL_NET,
}
_NAME_SIGNS = ("sana", "dc-ae", "dc_ae", "dcae")


def misplaced_files(graph: dict[str, current_prompt.Node]) -> Iterator[str]:
    for node in graph.values():
        if getattr(current_prompt.node_classes().get(node["class_type"]), "__module__", None) != "nodes":
            continue
        for name, component in _FILE_INPUTS.items():
            file = node["inputs"].get(name)
            path = folders.find(MODEL_FOLDERS[component], file) if isinstance(file, str) else None
            held = _components(FileVersion.of(path)) if path else []
            # Another model's checkpoint may well bring a DC-AE with it.
            if path and (component in held or set(held) - {Component.VAE}):
                loader, title = LOADERS[component if component in held else held[0]], current_prompt.title_of(node)
                yield f"{path.name} is part of Sana, which {title} cannot open. Use the {loader}."


@functools.lru_cache(maxsize=256)
def _components(version: FileVersion) -> list[Component]:
    """This runs for every model's jobs. A pickle is slow to open, so it must look like Sana's first."""
    name = version.path.name.lower()
    if not name.endswith((".safetensors", ".sft")) and not any(sign in name for sign in _NAME_SIGNS):
        return []
    try:
        checkpoint = read_checkpoint(version.path, Access.HEADER)
        held: list[Component] = [each for each in components_in(checkpoint) if each is not Component.GEMMA]
        with notices.collected():
            for each in held:
                outline(as_component(checkpoint, each), each)  # refuses what only looks like Sana
    except SanaError:
        return []
    return held
