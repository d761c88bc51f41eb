"""A named model's loaders, and the part of the note that says where its files come from."""

from sana_core.hub import catalogue
from sana_core.weights.components import Component

from .graph import Output, Workflow

HUB = "https://huggingface.co"
_LOADERS = {
    Component.DENOISER: ("SanaSprintDenoiserLoader", "unet_name"),
    Component.GEMMA: ("SanaSprintGemmaLoader", "clip_name"),
    Component.VAE: ("SanaSprintVAELoader", "vae_name"),
}


def load(workflow: Workflow, name: str, denoiser: str | None = None) -> tuple[Output, Output, Output]:
    """MODEL, CLIP and VAE in a column of their own. `denoiser` is a file that takes the place of the model's."""
    workflow.column("Models")
    files = [file for file in catalogue.package(name).files if not (denoiser and file.component is Component.DENOISER)]
    outputs = []
    for component, (node_type, widget) in _LOADERS.items():
        own = [file for file in files if file.component is component]
        outputs.append(workflow.add(node_type, **{widget: own[0].comfy_name if own else denoiser}))
        # The frontend's download button fetches one safetensors file, so it cannot serve GGUF or shards.
        if len(own) == 1 and _has_known_address(own[0]):
            button = {"name": own[0].comfy_name, "url": _address(own[0]), "directory": component.comfy_folder}
            outputs[-1].node.properties["models"] = [button]
    command = (
        f"In the pack's folder, with ComfyUI's Python, run `python -m sana_core download {name}`, then press R here."
    )
    listed = "\n".join(f"- {file.component.comfy_folder}/{_linked(file)}" for file in files)
    by_hand = "Or save these under `models/` with these names:" if files[0].repository else "It copies into `models/`:"
    workflow.note += f"\n\n**Files.** {command} {by_hand}\n\n{listed}"
    return outputs[0], outputs[1], outputs[2]


def _has_known_address(file: catalogue.File) -> bool:
    """Of the other files, only the end of the path inside the repository is known."""
    return file.repository is not None and "/" in file.name


def _address(file: catalogue.File) -> str:
    return f"{HUB}/{file.repository}" + (f"/resolve/main/{file.name}" if _has_known_address(file) else "")


def _linked(file: catalogue.File) -> str:
    return f"[{file.comfy_name}]({_address(file)})" if file.repository else file.comfy_name
