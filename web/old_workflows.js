// Has the server translate a workflow that was made for ComfyUI_ExtraModels.
import { app } from "../../scripts/app.js";
import { fetchJson } from "./requests.js";
import { activeWorkflow } from "./workflow_tabs.js";

let changes = ""; // of a translation that has no note yet

/** @param {string} type */
const isOldAndMissing = (type) => /Sana|Gemma|DCAE|ExtraVAE|Scm/.test(type) && !(type in LiteGraph.registered_node_types);

/** @param {any} workflow */
function mayBeOld(workflow) {
  const nodes = [workflow, ...(workflow.definitions?.subgraphs ?? [])].flatMap((graph) => graph.nodes ?? []);
  return nodes.some((node) => isOldAndMissing(node.type) || node.widgets_values?.includes?.("scm"));
}

/** @param {object} workflow in either form @returns {Promise<object | undefined>} */
async function translation(workflow) {
  const { workflow: translated, text } = await fetchJson("/sana_sprint/translate", { method: "POST" }, workflow);
  changes = text ?? "";
  return translated;
}

/** A saved workflow is changed before the page draws it. @param {any} workflow */
export async function translateOldWorkflow(workflow) {
  if (mayBeOld(workflow)) Object.assign(workflow, await translation(workflow));
}

export function noteChanges() {
  if (!changes) return;
  const note = LiteGraph.createNode("Note", "Sana Sprint");
  const [left, top] = [0, 1].map((axis) => Math.min(...app.rootGraph.nodes.map((/** @type {any} */ node) => node.pos[axis])));
  app.rootGraph.add(Object.assign(note, { pos: [left - 440, top], size: [400, 360] }));
  note.widgets[0].value = changes;
  changes = "";
  app.canvas.ds.scale = 1;
  app.canvas.centerOnNode(note);
}

/**
 * The page shows an API graph to no extension, and drops the links of its unknown nodes. So the file is read again.
 * The translation takes the place of the tab that the page has just opened.
 * @param {File} file
 */
export async function translateOldApiGraph(file) {
  const untranslated = activeWorkflow();
  if (!app.rootGraph.nodes.some((/** @type {ComfyNode} */ node) => isOldAndMissing(node.type))) return;
  const graph = await file.text().then(JSON.parse).catch(() => undefined);
  const translated = app.isApiJson(graph) && (await translation(graph));
  if (!translated) return;
  await app.loadApiJson(translated, `${untranslated.filename} (Sana Sprint)`);
  await app.extensionManager.workflow.closeWorkflow(untranslated);
}
