// Finds the files that the graph's loaders lack, and offers the package that has them.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { DownloadPanel } from "./download_panel.js";
import { toast } from "./messages.js";
import { ACTIVE, isFed } from "./widgets.js";

/** @typedef {import("./download_panel.js").Offer} Offer */

/** @type {Record<string, string>} */
export const FOLDERS = {
  unet_name: "diffusion_models",
  clip_name: "text_encoders",
  vae_name: "vae",
  lora_name: "loras",
  control_net_name: "controlnet",
};

export const panel = new DownloadPanel(async () => {
  await app.refreshComboInNodes();
  return offerMissingFiles();
});

/** @param {ComfyGraph} graph @returns {Generator<ComfyNode>} */
function* loaders(graph) {
  for (const node of graph.nodes) {
    if (node.mode !== ACTIVE) continue;
    if (node.subgraph) yield* loaders(node.subgraph);
    if (node.comfyClass?.startsWith("SanaSprint")) yield node;
  }
}

function fileWidgets() {
  const typed = (/** @type {ComfyNode} */ node) => (node.widgets ?? []).filter(({ name }) => !isFed(node, name));
  return [...loaders(app.rootGraph)].flatMap(typed).filter((widget) => widget.name in FOLDERS);
}

/** @param {ComfyWidget} widget */
const isMissing = (widget) => typeof widget.value === "string" && !widget.options.values.includes(widget.value);

/** The workflow's author may have kept the file in a subfolder. @param {Offer} offered @param {ComfyWidget} widget */
function publishedName(offered, widget) {
  const prefix = `${FOLDERS[widget.name]}/`;
  const wanted = `/${widget.value}`.replaceAll("\\", "/").toLowerCase();
  const names = offered.files.filter((file) => file.startsWith(prefix)).map((file) => file.slice(prefix.length));
  return names.find((name) => wanted.endsWith(`/${name}`));
}

// Returns whether there is an offer.
export async function offerMissingFiles() {
  if (!fileWidgets().some(isMissing)) {
    panel.close();
    return false;
  }
  const { enabled, packages } = await (await api.fetchApi("/sana_sprint/packages")).json();
  /** @type {{ offered?: Offer, names: string[] }} */
  let best = { names: [] };
  for (const offered of packages) {
    const names = [];
    for (const widget of fileWidgets().filter(isMissing)) {
      const name = publishedName(offered, widget);
      if (name && widget.options.values.includes(name)) widget.value = name;
      else if (name) names.push(name);
    }
    if (names.length > best.names.length) best = { offered, names };
  }
  if (best.offered) panel.offer(best.offered, [...new Set(best.names)], enabled);
  else panel.close();
  return Boolean(best.offered);
}

// A loader's refusal says where to get the missing file, but the frontend keeps that text two clicks away.
export async function explainMissingFiles() {
  if (!fileWidgets().some(isMissing)) return;
  await app.refreshComboInNodes(); // The file may have come since the lists were read.
  if (await offerMissingFiles()) return;
  for (const { name, value } of fileWidgets().filter(isMissing)) {
    toast("error", `${value}: is not in models/${FOLDERS[name]}; put it there, or choose another file`);
  }
}
