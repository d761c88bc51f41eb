"""A named model's loaders, and the part of the note that says where its files come from."""

from sana_core.hub import catalogue
from sana_core.hub.comfyui import MODEL_FOLDERS
from sana_core.models.components import Component

from .graph import Output, Workflow

_LOADERS = {
    Component.DENOISER: ("SanaSprintDenoiserLoader", "unet_name"),
    Component.GEMMA: ("SanaSprintGemmaLoader", "clip_name"),
    Component.VAE: ("SanaSprintVAELoader", "vae_name"),
}


def load(
    workflow: Workflow, name: str, denoiser: str | None = None, taesana: bool = False
) -> tuple[Output, Output, Output]:
    """MODEL, CLIP and VAE. `denoiser` is a file that takes the place of the model's, and `taesana` of its DC-AE."""
    files = [file for file in catalogue.package(name).files if not (denoiser and file.component is Component.DENOISER)]
    names = [name]
    if taesana:
        files = [file for file in files if file.component is not Component.VAE or "taesana" in file.path]
        if name != "mini":  # which has its own
            names.append("taesana")
            files += catalogue.package("taesana").files
    outputs = []
    for component, (node_type, widget) in _LOADERS.items():
        own = [file for file in files if file.component is component]
        outputs.append(workflow.add(node_type, **{widget: own[0].placed_name if own else denoiser}))
        # The frontend's own button fetches one safetensors file, so it cannot serve GGUF or shards.
        if len(own) == 1 and own[0].repository and own[0].path.endswith(".safetensors"):
            button = {"name": own[0].placed_name, "url": own[0].url, "directory": MODEL_FOLDERS[component]}
            outputs[-1].node.properties["models"] = [button]
    # Nodes 2.0 shows code dark on dark.
    command = " with ".join(f"**python -m sana_core download {each}**" for each in names)
    offer = f"If any is missing, a button offers it. So does {command} in the pack's folder."
    by_hand = (
        "Or save these in the models folder, with these names:"
        if files[0].repository
        else "They go into the models folder:"
    )
    listed = "\n".join(f"- {MODEL_FOLDERS[file.component]}/{_linked(file)}" for file in files)
    workflow.note += f"\n\n**Files.** {offer} {by_hand}\n\n{listed}"
    return outputs[0], outputs[1], outputs[2]


def _linked(file: catalogue.File) -> str:
    return f"[{file.placed_name}]({file.url})" if file.repository else file.placed_name
