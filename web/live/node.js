// Gives the Live node its sketch widget, and ties the widget's life to the node's.
import { app } from "../../../scripts/app.js";
import { element } from "../dom.js";
import { ACTIVE, widgetOf } from "../widgets.js";
import { PROMPTS, withChoicesMade } from "./choices.js";
import { Studio, liveStudios } from "./studio.js";

const NODE_SIZE = [680, 680];
const STUDIO_HEIGHT = 370;
const TEXT_HEIGHTS = { prompt: 72, negative_prompt: 54 };

/** @param {ComfyNode} node @param {string} name */
function sketchWidget(node, name) {
  const studio = new Studio(node, () => {
    widget.value = studio.value.name;
    // The page looks for changes after a click, and a stroke is not one.
    const tracker = app.extensionManager.workflow.activeWorkflow?.changeTracker;
    (tracker?.captureCanvasState ?? tracker?.checkState)?.call(tracker);
  });
  const widget = node.addDOMWidget(name, "sana_sprint_sketch", studio.root, {
    getValue: () => studio.value.name,
    setValue: (/** @type {unknown} */ value) => studio.value.set(value),
    getMinHeight: () => STUDIO_HEIGHT,
    hideOnZoom: false,
  });
  // An export asks for the value too, and only a Run may upload.
  widget.beforeQueued = () => node.mode === ACTIVE && studio.value.startUpload();
  widget.serializeValue = () => studio.value.publish();
  const onRemoved = node.onRemoved;
  node.onRemoved = function (...args) {
    studio.close();
    return onRemoved?.apply(this, args);
  };
  return { widget, minWidth: NODE_SIZE[0] };
}

/** A larger node should give its room to the pictures. @param {ComfyNode} node */
function keepPromptsLow(node) {
  for (const [name, height] of Object.entries(TEXT_HEIGHTS)) {
    const widget = node.widgets?.find((each) => each.name === name);
    if (widget) Object.assign(widget.options, { getMinHeight: () => height, getMaxHeight: () => height });
  }
}

app.registerExtension({
  name: "SanaSprint.Live",
  init() {
    document.head.append(element("link", { rel: "stylesheet", href: new URL("live.css", import.meta.url).href }));
  },
  // A node inside a subgraph is not told when its workflow is closed.
  beforeConfigureGraph: () => liveStudios.forEach((studio) => studio.close()),
  refreshComboInNodes: () => liveStudios.forEach((studio) => studio.redraw()),
  getCustomWidgets: () => ({ SANA_SPRINT_SKETCH: sketchWidget }),
  /** @param {ComfyNode} node */
  nodeCreated(node) {
    if (node.comfyClass !== "SanaSprintLive") return;
    keepPromptsLow(node);
    for (const prompt of PROMPTS.map((name) => widgetOf(node, name))) {
      prompt.serializeValue = () => withChoicesMade(String(prompt.value), widgetOf(node, "seed").value);
    }
    node.setSize(NODE_SIZE);
  },
});
