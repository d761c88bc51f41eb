// Frontend 1.62 drops a result that arrives before the answer to Run does. A Sprint job can be that quick.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { fetchJson } from "./requests.js";
import { keyedNodes, listenTo } from "./widgets.js";

/** @type {Map<string, { prompt_id: string, output: object }>} each node's newest result since Run was pressed */
const newest = new Map();
/** @type {WeakSet<object>} */
const delivered = new WeakSet();

async function deliverDropped() {
  for (const [key, node] of keyedNodes()) {
    const result = newest.get(key);
    if (node.comfyClass !== "SanaSprintSave" || !result || delivered.has(result.output)) continue;
    const job = await fetchJson(`/jobs/${result.prompt_id}`);
    // A newer result may arrive while the server is asked.
    if (job.workflow_id === app.rootGraph.id && newest.get(key) === result) {
      app.nodeOutputs[key] = result.output;
      node.onExecuted?.(result.output);
    }
  }
}

export function showEarlyResults() {
  api.addEventListener("promptQueueing", () => newest.clear());
  api.addEventListener("executed", ({ detail }) => newest.set(detail.display_node, detail));
  api.addEventListener("promptQueued", deliverDropped);
}

/** @param {ComfyNode} node */
export const noteDeliveries = (node) => listenTo(node, "onExecuted", (output) => delivered.add(output));
