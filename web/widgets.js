// Finding nodes, listening to them, and reading and changing their widgets.
import { app } from "../../scripts/app.js";

export const ACTIVE = 0; // a node's mode, unless it is muted or bypassed

/**
 * Every node with its key in the API graph. Inside a subgraph, that begins with the ids of the nodes around it.
 * @returns {Generator<[string, ComfyNode]>}
 */
export function* keyedNodes(graph = app.rootGraph, prefix = "") {
  for (const node of graph.nodes) {
    yield [`${prefix}${node.id}`, node];
    if (node.subgraph) yield* keyedNodes(node.subgraph, `${prefix}${node.id}:`);
  }
}

export const allNodes = () => [...keyedNodes()].map(([, node]) => node);

/** @param {ComfyNode} node */
export const keyOf = (node) => [...keyedNodes()].find(([, each]) => each === node)?.[0] ?? "";

/** @param {ComfyNode} node @param {string} name */
export function widgetOf(node, name) {
  const widget = node.widgets?.find((each) => each.name === name);
  if (!widget) throw new Error(`${node.type} has no widget ${name}`);
  return widget;
}

/** By another node, or by the subgraph around it. @param {ComfyNode} node @param {string} name */
export function isFed(node, name) {
  return Boolean(node.inputs?.some((each, slot) => each.name === name && node.isInputConnected(slot)));
}

/** As if the user had. @param {ComfyWidget} widget @param {unknown} value */
export function setValue(widget, value) {
  widget.value = value;
  widget.callback?.(value);
  widget.node?.setDirtyCanvas(true);
}

/** @param {ComfyNode} node @returns {Record<string, any>} */
export function valuesOf({ widgets = [] }) {
  return Object.fromEntries(widgets.filter(({ serialize }) => serialize !== false).map(({ name, value }) => [name, value]));
}

/** @param {ComfyNode} node @param {Record<string, unknown>} values */
export function setValues(node, values) {
  for (const widget of node.widgets ?? []) {
    if (widget.name in values && !isFed(node, widget.name)) setValue(widget, values[widget.name]);
  }
}

/**
 * Adds to a node's or a widget's hook, which others may have set too.
 * @param {any} holder @param {string} hook @param {(...args: any[]) => void} listener
 */
export function listenTo(holder, hook, listener) {
  const previous = holder[hook];
  holder[hook] = function (/** @type {unknown[]} */ ...args) {
    previous?.apply(this, args);
    listener(...args);
  };
}
