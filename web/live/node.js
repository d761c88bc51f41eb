// Gives the Live node its sketch widget, and ties the widget's life to the node's.
import { app } from "../../../scripts/app.js";
import { addStyleSheet } from "../dom.js";
import { ACTIVE, allNodes, listenTo, setValues, valuesOf, widgetOf } from "../widgets.js";
import { activeWorkflow, onWorkflowOpened } from "../workflow_tabs.js";
import { withChoicesMade } from "./choices.js";
import { closeFullWindow } from "./full_window.js";
import { takePastes } from "./given_pictures.js";
import { Studio, liveStudios } from "./studio.js";

const NODE_SIZE = [680, 726];
const LEFT = "sana_sprint_live";
const STUDIO_HEIGHT = 416;
const PROMPT_HEIGHTS = { prompt: 72, negative_prompt: 54 };

/** @type {WeakMap<ComfyNode, Studio>} */
const studios = new WeakMap();
const studiosInWorkflow = () => allNodes().flatMap((node) => studios.get(node) ?? []);

// New frontends keep the nodes of a workflow that is out of sight, and tell them nothing.
function followWorkflow() {
  const present = studiosInWorkflow();
  closeFullWindow();
  for (const studio of liveStudios) if (!present.includes(studio)) studio.close();
  for (const studio of present) studio.resume();
  const { path, values } = JSON.parse(sessionStorage.getItem(LEFT) ?? "{}");
  if (!values || path !== activeWorkflow()?.path) return;
  sessionStorage.removeItem(LEFT);
  present.forEach(({ node }, place) => setValues(node, values[place] ?? {}));
  noteChange();
}

// The page stores its draft only after a click and a pause, so a reload would lose the last words and strokes.
function noteValues() {
  const values = studiosInWorkflow().map(({ node }) => valuesOf(node));
  sessionStorage.setItem(LEFT, JSON.stringify({ path: activeWorkflow()?.path, values }));
}

// The page looks for changes after a click, and a stroke is not one.
function noteChange() {
  const tracker = activeWorkflow()?.changeTracker;
  (tracker?.captureCanvasState ?? tracker?.checkState)?.call(tracker);
}

/** @param {ComfyNode} node @param {string} name */
function sketchWidget(node, name) {
  const studio = new Studio(node, () => {
    widget.value = studio.value.name;
    // The camera also stops while the page clears its graph, and half a graph must not be stored.
    queueMicrotask(() => studiosInWorkflow().includes(studio) && noteChange());
  });
  studios.set(node, studio);
  const widget = node.addDOMWidget(name, "sana_sprint_sketch", studio.root, {
    getValue: () => studio.value.name,
    setValue: (/** @type {unknown} */ value) => studio.value.set(value),
    getMinHeight: () => STUDIO_HEIGHT,
    hideOnZoom: false,
  });
  // An export asks for the value too, and only a Run may upload.
  widget.beforeQueued = () => node.mode === ACTIVE && studio.value.startUpload();
  widget.serializeValue = () => studio.value.publish();
  listenTo(node, "onRemoved", () => studio.close());
  return { widget, minWidth: NODE_SIZE[0] };
}

app.registerExtension({
  name: "SanaSprint.Live",
  init() {
    addStyleSheet(new URL("live.css", import.meta.url));
    onWorkflowOpened(followWorkflow);
    takePastes(studiosInWorkflow);
    addEventListener("pagehide", noteValues);
  },
  // A node inside a subgraph is not told when its workflow is closed.
  beforeConfigureGraph: () => liveStudios.forEach((studio) => studio.close()),
  refreshComboInNodes: () => liveStudios.forEach((studio) => studio.redraw()),
  getCustomWidgets: () => ({ SANA_SPRINT_SKETCH: sketchWidget }),
  /** @param {ComfyNode} node */
  nodeCreated(node) {
    if (node.comfyClass !== "SanaSprintLive") return;
    for (const [name, height] of Object.entries(PROMPT_HEIGHTS)) {
      const prompt = widgetOf(node, name);
      // A larger node should give its room to the pictures.
      Object.assign(prompt.options, { getMinHeight: () => height, getMaxHeight: () => height });
      prompt.serializeValue = () => withChoicesMade(String(prompt.value), widgetOf(node, "seed").value);
    }
    node.setSize(NODE_SIZE);
  },
});
