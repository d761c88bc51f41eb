// Frontend 1.62 drops a result that arrives before the answer to Run does. A Sprint job can be that quick.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { fetchJson } from "./requests.js";
import { keyedNodes, onResult } from "./widgets.js";

/** @type {Map<string, { prompt_id: string, output: NodeOutput }>} each node's newest result since Run was pressed */
const newest = new Map();
/** @type {WeakSet<NodeOutput>} */
const delivered = new WeakSet();

/** @param {string} jobId */
async function isOfThisWorkflow(jobId) {
  const job = await fetchJson(`/jobs/${jobId}`);
  return job.workflow_id === app.rootGraph.id;
}

async function deliverDropped() {
  for (const [key, node] of keyedNodes()) {
    const result = newest.get(key);
    if (node.comfyClass !== "SanaSprintSave" || !result || delivered.has(result.output)) continue;
    // A newer result may arrive while the server is asked.
    if ((await isOfThisWorkflow(result.prompt_id)) && newest.get(key) === result) {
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
export function noteDeliveries(node) {
  onResult(node, (output) => delivered.add(output));
}
