// What each Live node had in use when its workflow was left. The page makes the nodes anew when it comes back.
import { keyOf } from "../widgets.js";
import { activeWorkflow } from "../workflow_tabs.js";

/**
 * @typedef {object} Desk
 * @property {Pick<import("./pad.js").Pad, "history" | "work">} pad
 * @property {import("./brush.js").Brush} brush
 * @property {import("./result.js").Result} result
 * @property {boolean} isLive
 */

/** @type {WeakMap<object, Map<string, Desk>>} */
const desks = new WeakMap();

/** Call it only when the user acts. While a workflow opens, the one before is still active. @param {ComfyNode} node @param {Desk} desk */
export function fileDesk(node, desk) {
  const [workflow, key] = [activeWorkflow(), keyOf(node)];
  if (workflow && key) desks.set(workflow, (desks.get(workflow) ?? new Map()).set(key, desk));
}

/** @param {ComfyNode} node */
export const deskOf = (node) => desks.get(activeWorkflow())?.get(keyOf(node));
