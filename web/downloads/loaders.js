// The files that the graph's loaders have chosen.
import { app } from "../../../scripts/app.js";
import { ACTIVE, isFed } from "../widgets.js";

/** @type {Record<string, string>} */
const FOLDERS = {
  unet_name: "diffusion_models",
  clip_name: "text_encoders",
  vae_name: "vae",
  lora_name: "loras",
  control_net_name: "controlnet",
};

/** @param {ComfyWidget} widget */
const namesAFile = (widget) => widget.name in FOLDERS && typeof widget.value === "string";

/** @param {ComfyGraph} graph @returns {Generator<ComfyNode>} */
function* loaders(graph) {
  for (const node of graph.nodes) {
    if (node.mode !== ACTIVE) continue;
    if (node.subgraph) yield* loaders(node.subgraph);
    if (node.comfyClass?.startsWith("SanaSprint")) yield node;
  }
}

export function chosenFiles() {
  const typed = (/** @type {ComfyNode} */ node) => (node.widgets ?? []).filter(({ name }) => !isFed(node, name));
  return [...loaders(app.rootGraph)].flatMap(typed).filter(namesAFile).map((widget) => ({
    widget,
    folder: FOLDERS[widget.name],
    name: String(widget.value),
    isMissing: !widget.options.values.includes(widget.value),
  }));
}

export const missingFiles = () => chosenFiles().filter(({ isMissing }) => isMissing);

/** The loaders list files with forward slashes on every system. @param {ComfyNode} node */
export function fixSeparators(node) {
  for (const widget of (node.widgets ?? []).filter(namesAFile)) {
    const portable = widget.value.replaceAll("\\", "/");
    if (widget.options.values.includes(portable)) widget.value = portable;
  }
}
