// Has the server translate a workflow that was made for ComfyUI_ExtraModels.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { toast } from "./messages.js";
import { activeWorkflow } from "./workflow_tabs.js";

/** @type {File | undefined} what the user last gave the page to open */
let lastFile;

/** @param {string} type */
const isOldAndMissing = (type) => /Sana|Gemma|DCAE|ExtraVAE|Scm/.test(type) && !(type in LiteGraph.registered_node_types);

/** @param {any} workflow */
function mayBeOld(workflow) {
  const nodes = [workflow, ...(workflow.definitions?.subgraphs ?? [])].flatMap((graph) => graph.nodes ?? []);
  return nodes.some((node) => isOldAndMissing(node.type) || node.widgets_values?.includes?.("scm"));
}

/** @param {object} workflow in either form @returns {Promise<object | undefined>} */
async function translation(workflow) {
  const headers = { "Content-Type": "application/json" };
  const reply = await api.fetchApi("/sana_sprint/translate", { method: "POST", headers, body: JSON.stringify(workflow) });
  const { workflow: translated, text } = await reply.json();
  if (translated) toast("info", text);
  return translated;
}

/** A saved workflow is changed before the page draws it. @param {any} workflow */
export async function translateOldWorkflow(workflow) {
  lastFile = undefined;
  if (mayBeOld(workflow)) Object.assign(workflow, await translation(workflow));
}

// The page shows an API graph to no extension, and drops the links of its unknown nodes. So the file is read again.
export function noteOpenedFiles() {
  addEventListener("drop", ({ dataTransfer }) => (lastFile = dataTransfer?.files[0]), true);
  addEventListener("change", ({ target }) => {
    if (target instanceof HTMLInputElement && target.id === "comfy-file-input") lastFile = target.files?.[0];
  }, true);
}

// The translation takes the place of the tab that the page has just opened.
export async function translateOldApiGraph() {
  const [file, untranslated] = [lastFile, activeWorkflow()];
  lastFile = undefined;
  if (!file || !app.rootGraph.nodes.some((/** @type {ComfyNode} */ node) => isOldAndMissing(node.type))) return;
  const graph = await file.text().then(JSON.parse).catch(() => undefined);
  const translated = app.isApiJson(graph) && (await translation(graph));
  if (!translated) return;
  await app.loadApiJson(translated, `${untranslated.filename} (Sana Sprint)`);
  await app.extensionManager.workflow.closeWorkflow(untranslated);
}
