"""That pack's nodes as ours, in a graph of the API's form. A node keeps its id, and a link its source's slot."""

import re
from collections.abc import Collection
from typing import Any

from ...sana_core.checkpoints.variants import side_in_name
from ...sana_core.limits import CELL, DEFAULT_SIDE
from ...sana_core.pictures.sizes import nearest_size, trained_sizes
from ...sana_core.runtime.components import Component
from ...sana_core.sampling.schedule import DEFAULT_GUIDANCE, DEFAULT_NEGATIVE_SCALE
from ..current_prompt import Node, is_link
from .files import FileChooser

Graph = dict[str, Node]

_SIGN_OF_THE_PACK = "SanaCheckpointLoader"
# The widgets of each node that is read, in the order that a saved workflow has their values.
WIDGETS = {
    "SanaCheckpointLoader": ("ckpt_name", "model"),
    "GemmaLoader": ("model_name",),
    "ExtraVAELoader": ("vae_name", "vae_type"),
    "SanaTextEncode": ("text",),
    "GemmaTextEncode": ("text",),
    "EmptySanaLatentImage": ("width", "height", "batch_size"),
    "EmptyDCAELatentImage": ("width", "height", "batch_size"),
    "SanaResolutionSelect": ("model", "ratio"),
    "SanaResolutionCond": (),
    "ScmModelSampling": ("cfg_scale",),
    "KSampler": ("seed", "control_after_generate", "steps", "cfg", "sampler_name", "scheduler", "denoise"),
    "KSamplerSelect": ("sampler_name",),
    "KSamplerAdvanced": (
        "add_noise", "noise_seed", "control_after_generate", "steps", "cfg", "sampler_name", "scheduler",
        "start_at_step", "end_at_step", "return_with_leftover_noise",
    ),
}  # fmt: skip
_REPLACED = "Its nodes are now Sana Sprint's."


def translate(graph: Graph, known_types: Collection[str], files: FileChooser) -> list[str]:
    """Change the graph, and say how. What an installed pack can run is left alone."""
    if _SIGN_OF_THE_PACK in known_types:
        return []
    old = {key: node for key, node in graph.items() if node["class_type"] in WIDGETS}
    old = {key: node for key, node in old.items() if node["class_type"] not in known_types or _asks_for_scm(node)}
    # The pack has other models too, and they share its VAE loader.
    old = {key: node for key, node in old.items() if "dcae" in str(node["inputs"].get("vae_type", "dcae"))}
    has_our_model = any(node["class_type"] == "SanaSprintDenoiserLoader" for node in graph.values())
    if all(map(_asks_for_scm, old.values())) and not has_our_model:
        return []  # That scm is another pack's.
    in_order = sorted(old, key=lambda key: not _comes_first(old[key]))
    return list(dict.fromkeys(filter(None, (_translate_node(graph, key, old[key], files) for key in in_order))))


def summary(changes: list[str], files: FileChooser) -> str:
    return "\n".join(["This workflow was made for ComfyUI_ExtraModels.", *changes, *files.remarks])


def _asks_for_scm(node: Node) -> bool:
    return node["inputs"].get("sampler_name") == "scm"


def _comes_first(node: Node) -> bool:
    # The denoiser decides the other files, and a sampler reads ScmModelSampling before that goes.
    return node["class_type"] == _SIGN_OF_THE_PACK or _asks_for_scm(node)


def _translate_node(graph: Graph, key: str, node: Node, files: FileChooser) -> str | None:
    kind = node["class_type"]
    inputs = node["inputs"]
    if kind in ("ScmModelSampling", "SanaResolutionCond"):
        _take_out(graph, key, [inputs.get("model", inputs.get("cond"))])
        return _REPLACED
    if kind == "SanaResolutionSelect":
        if (size := _selected_size(inputs.get("model"), inputs.get("ratio"))) is None:
            return None
        _take_out(graph, key, list(size))
        return f"{kind} became the size {size[0]} x {size[1]}."
    if kind in ("KSamplerSelect", "KSamplerAdvanced"):
        inputs |= {"sampler_name": "lcm"} | ({"scheduler": "simple"} if "scheduler" in inputs else {})
        return "The scm sampler became lcm, which takes its guidance from FluxGuidance."
    new_kind, new_inputs = _counterpart(graph, kind, inputs, files)
    graph[key] = {
        "class_type": new_kind,
        "inputs": {name: value for name, value in new_inputs.items() if value is not None},
    }
    if kind == "KSampler":
        guidance = "" if is_link(new_inputs["guidance"]) else f", with guidance {new_inputs['guidance']}"
        return f"KSampler with scm became the Sana Sprint Sampler{guidance}."
    return _REPLACED


def _counterpart(graph: Graph, kind: str, inputs: dict[str, Any], files: FileChooser) -> tuple[str, dict[str, Any]]:
    def file(component: Component, name: str, description: str = "") -> Any:
        wanted = inputs.get(name)
        return files.choose(component, wanted, description) if isinstance(wanted, str) else wanted

    if kind == "SanaCheckpointLoader":
        # That pack goes by a repository's name, and by `model` only for a file.
        wanted = str(inputs.get("ckpt_name"))
        description = wanted if wanted.startswith("Efficient-Large-Model/") else f"{wanted} {inputs.get('model')}"
        name = file(Component.DENOISER, "ckpt_name", description)
        side = _side_in(description)
        is_that_model = side != DEFAULT_SIDE and (name == wanted or _side_in(str(name)) == side)
        return "SanaSprintDenoiserLoader", {"unet_name": name, "native_size": str(side) if is_that_model else "auto"}
    if kind == "GemmaLoader":
        return "SanaSprintGemmaLoader", {"clip_name": file(Component.GEMMA, "model_name")}
    if kind == "ExtraVAELoader":
        return "SanaSprintVAELoader", {"vae_name": file(Component.VAE, "vae_name")}
    if kind.endswith("TextEncode"):
        return "SanaSprintTextEncode", {
            "clip": inputs.get("GEMMA"),
            "text": inputs.get("text"),
            "use_instruction": kind == "SanaTextEncode",
        }
    if kind == "KSampler":
        kept = {name: inputs.get(name) for name in ("model", "positive", "negative", "latent_image", "seed", "steps")}
        negative_scale = 1.0 if inputs.get("cfg") == 1 else DEFAULT_NEGATIVE_SCALE  # At cfg 1 it had no effect.
        settings = {"guidance": _guidance(graph, inputs), "strength": inputs.get("denoise", 1.0)}
        return "SanaSprintSampler", kept | settings | {"negative_scale": negative_scale}
    sides = {name: _whole_cells(inputs.get(name)) for name in ("width", "height")}
    return "SanaSprintEmptyLatent", sides | {"batch_size": inputs.get("batch_size")}


def _whole_cells(side: Any) -> Any:
    return max(CELL, side // CELL * CELL) if isinstance(side, int) else side


def _guidance(graph: Graph, inputs: dict[str, Any]) -> Any:
    """Take the guidance from the ScmModelSampling on the MODEL's way."""
    for _ in graph:  # No way is longer.
        link = inputs.get("model", inputs.get(""))  # A Reroute's socket has no name.
        if not is_link(link) or (source := graph.get(link[0])) is None:
            break
        inputs = source["inputs"]
        if source["class_type"] == "ScmModelSampling":
            return inputs.get("cfg_scale", DEFAULT_GUIDANCE)
    return DEFAULT_GUIDANCE


def _side_in(name: str) -> int:
    return side_in_name(name) or DEFAULT_SIDE


def _selected_size(model: Any, ratio: Any) -> tuple[int, int] | None:
    """Return the trained size nearest to a width over height. That node's table has each size both ways round."""
    if not isinstance(model, str) or not re.fullmatch(r"\d+(\.\d+)?", str(ratio)):
        return None
    zoom = _side_in(model) / 2048
    sizes = [*trained_sizes(2048), *((height, width) for width, height in trained_sizes(2048))]
    width, height = min(sizes, key=lambda size: abs(size[0] / size[1] - float(ratio)))
    return nearest_size(width * zoom, height * zoom)


def _take_out(graph: Graph, key: str, outputs: list[Any]) -> None:
    """Remove a node, and give these values or links to the nodes that it fed."""
    del graph[key]
    for node in graph.values():
        for name, value in list(node["inputs"].items()):
            if is_link(value) and value[0] == key and value[1] < len(outputs):
                node["inputs"][name] = outputs[value[1]]
