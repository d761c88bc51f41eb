// The part of the workflow that feeds a Live node, in API format.
import { app } from "../../../scripts/app.js";
import { isFed, keyedNodes, keyOf } from "../widgets.js";
import { t } from "../words.js";

/**
 * @typedef {Record<string, { class_type: string, inputs: Record<string, any> }>} ApiGraph
 * @typedef {object} Upstream
 * @property {ApiGraph} graph in which the Live node has only the inputs that come from outside it
 * @property {string} key the Live node's
 * @property {any} workflow the whole of it, as the page saves it
 */

const isLink = (/** @type {unknown} */ value) => Array.isArray(value) && value.length === 2;

/** @param {ComfyWidget} widget */
function valueAsText(widget) {
  try {
    return JSON.stringify(widget.value);
  } catch {
    return ""; // it holds a cycle, so it is no input of a job
  }
}

/** Changes with any link, mode or widget but a Live node's own. An export is dear, and some nodes upload a file for it. */
export function workflowFingerprint() {
  const nodes = [...keyedNodes()].map(([key, node]) => [
    key,
    node.mode,
    [...(node.subgraph?.links.keys() ?? [])],
    node.comfyClass === "SanaSprintLive" ? null : node.widgets?.map(valueAsText),
  ]);
  return JSON.stringify([nodes, [...app.rootGraph.links.keys()]]);
}

/** @param {Upstream} one @param {Upstream} other */
export function drawAlike(one, other) {
  const inputsOf = (/** @type {Upstream} */ { graph }) =>
    JSON.stringify(Object.entries(graph).map(([key, node]) => [key, node.class_type, node.inputs]));
  return inputsOf(one) === inputsOf(other);
}

/** @param {ComfyNode} node @returns {Promise<Upstream>} */
export async function exportUpstream(node) {
  const { output, workflow } = await app.graphToPrompt();
  const key = keyOf(node);
  if (!output[key]) throw new Error(t("This node is muted or bypassed."));
  const fed = Object.entries(output[key].inputs).filter(([name, value]) => isLink(value) || isFed(node, name));
  /** @type {ApiGraph} */
  const graph = { [key]: { ...output[key], inputs: Object.fromEntries(fed) } };
  const waiting = [key];
  for (const each of waiting) {
    for (const [source] of Object.values(graph[each].inputs).filter(isLink)) {
      if (source in graph || !(source in output)) continue;
      graph[source] = output[source];
      waiting.push(source);
    }
  }
  return { graph, key, workflow };
}
