// The frontend fills in %date:yyyy-MM-dd% and %Node.widget% only for its own save nodes, so this does it for ours.
import { allNodes, widgetOf } from "./widgets.js";

/** @param {string} pattern */
function formattedDate(pattern) {
  const now = new Date();
  /** @type {Record<string, number>} */
  const fields = { M: now.getMonth() + 1, d: now.getDate(), h: now.getHours(), m: now.getMinutes(), s: now.getSeconds() };
  return pattern
    .replace(/yyyy|yy/g, (letters) => String(now.getFullYear()).slice(-letters.length))
    .replace(/([Mdhms])\1?/g, (letters, field) => String(fields[field]).padStart(letters.length, "0"));
}

/** @param {string} reference a node's name or title, a dot, and a widget's name */
function widgetText(reference) {
  const [owner, name] = reference.split(".");
  const nodes = allNodes();
  const node =
    nodes.find((each) => each.properties?.["Node name for S&R"] === owner) ?? nodes.find((each) => each.title === owner);
  const widget = node?.widgets?.find((each) => each.name === name);
  return widget && String(widget.value ?? "").replace(/[\\/:*?"<>|\p{Cc}]/gu, "_");
}

/** @param {ComfyNode} node */
export function expandPrefix(node) {
  const prefix = widgetOf(node, "filename_prefix");
  prefix.serializeValue = () =>
    String(prefix.value).replace(/%([^%]+)%/g, (whole, inside) =>
      inside.startsWith("date:") ? formattedDate(inside.slice("date:".length)) : (widgetText(inside) ?? whole),
    );
}
