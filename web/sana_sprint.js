import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { expandPrefix } from "./file_prefix.js";
import { explainMissingFiles, FOLDERS, offerMissingFiles, panel } from "./missing_files.js";
import { idleNodes, showErrors, showNotices } from "./messages.js";
import { translateOldWorkflow } from "./old_workflows.js";
import { collectUnkeptPictures, showUnkeptPictures } from "./unkept_pictures.js";
import { onChange, widgetOf } from "./widgets.js";

const READABLE_SCALE = 0.62; // below about 0.6 the canvas draws no text

/** The loaders list files with forward slashes on every system. @param {ComfyNode} node */
function fixSeparators(node) {
  for (const widget of node.widgets ?? []) {
    if (!(widget.name in FOLDERS) || typeof widget.value !== "string") continue;
    const portable = widget.value.replaceAll("\\", "/");
    if (widget.options.values.includes(portable)) widget.value = portable;
  }
}

/** Keeps width, height and aspect_ratio from contradicting each other. @param {ComfyNode} node */
function linkSizeWidgets(node) {
  const [width, height, ratio] = ["width", "height", "aspect_ratio"].map((name) => widgetOf(node, name));
  onChange(ratio, () => {
    const size = /^(\d+) x (\d+)/.exec(ratio.value);
    if (size) [width.value, height.value] = [Number(size[1]), Number(size[2])];
  });
  for (const side of [width, height]) {
    onChange(side, () => {
      if (!ratio.value.startsWith(`${width.value} x ${height.value} `)) ratio.value = "custom";
    });
  }
}

// The frontend zooms out until a template fits, however small that makes it. Ours start at their left edge instead.
function keepTemplateReadable() {
  const view = app.rootGraph.extra?.sana_sprint_view;
  if (!view) return;
  delete app.rootGraph.extra.sana_sprint_view; // from now on the view is the user's
  const show = () => {
    const { ds } = app.canvas;
    if (ds.scale >= READABLE_SCALE) return;
    ds.scale = READABLE_SCALE;
    ds.offset = [...view.offset];
    app.canvas.setDirty(true, true);
  };
  show();
  requestAnimationFrame(() => requestAnimationFrame(show)); // The frontend may fit it a frame later.
}

app.registerExtension({
  name: "SanaSprint",
  setup() {
    showNotices();
    showErrors();
    api.addEventListener("execution_start", () => panel.close());
    api.addEventListener("promptQueueing", explainMissingFiles);
    collectUnkeptPictures();
    panel.rejoin();
  },
  beforeConfigureGraph: translateOldWorkflow,
  afterConfigureGraph() {
    idleNodes.clear();
    keepTemplateReadable();
    offerMissingFiles();
  },
  /** @param {ComfyNode} node */
  nodeCreated(node) {
    if (node.comfyClass === "SanaSprintEmptyLatent") linkSizeWidgets(node);
    if (node.comfyClass === "SanaSprintSave") {
      expandPrefix(node);
      showUnkeptPictures(node);
    }
  },
  /** @param {ComfyNode} node */
  loadedGraphNode(node) {
    if (node.comfyClass?.startsWith("SanaSprint")) fixSeparators(node);
  },
});
