// Has the server translate a workflow that was made for ComfyUI_ExtraModels, before the page draws it.
import { api } from "../../scripts/api.js";
import { toast } from "./messages.js";

/** @param {any} workflow */
function mayBeOld(workflow) {
  const nodes = [workflow, ...(workflow.definitions?.subgraphs ?? [])].flatMap((graph) => graph.nodes ?? []);
  const isMissing = (/** @type {ComfyNode} */ node) =>
    /Sana|Gemma|DCAE|ExtraVAE|Scm/.test(node.type) && !(node.type in LiteGraph.registered_node_types);
  return nodes.some((node) => isMissing(node) || node.widgets_values?.includes?.("scm"));
}

/** @param {any} workflow */
export async function translateOldWorkflow(workflow) {
  if (!mayBeOld(workflow)) return;
  const headers = { "Content-Type": "application/json" };
  const reply = await api.fetchApi("/sana_sprint/translate", { method: "POST", headers, body: JSON.stringify(workflow) });
  const { workflow: translated, text } = await reply.json();
  if (!translated) return;
  Object.assign(workflow, translated);
  toast("info", text);
}
