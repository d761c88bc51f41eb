import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { FOLDERS, offerMissingFiles, panel } from "./missing_files.js";
import { idleNodes, showErrors, showNotices, toast } from "./messages.js";
import { translateOldWorkflow } from "./old_workflows.js";
import { collectUnkeptPictures, showUnkeptPictures } from "./unkept_pictures.js";
import { onChange, widgetOf } from "./widgets.js";

const READABLE_SCALE = 0.62; // below about 0.6 the canvas draws no text

/** @param {{ details: string }[]} refusals */
async function explain(refusals) {
  await app.refreshComboInNodes(); // the file may have gone since the lists were read
  if (await offerMissingFiles()) return;
  toast("error", refusals.map((each) => each.details.replace(/^\w+ - /, "")).join("\n\n"));
}

// A loader's refusal says where to get the missing file, but the frontend keeps that text two clicks away.
function showRefusals() {
  const queuePrompt = api.queuePrompt;
  api.queuePrompt = async function (...args) {
    try {
      return await queuePrompt.apply(this, args);
    } catch (error) {
      const refusals = Object.values(/** @type {any} */ (error)?.response?.node_errors ?? {})
        .filter((node) => node.class_type?.startsWith("SanaSprint"))
        .flatMap((node) => node.errors)
        .filter((each) => each.type === "custom_validation_failed");
      if (refusals.length) explain(refusals);
      throw error;
    }
  };
}

/** The loaders list files with forward slashes on every system. @param {ComfyNode} node */
function mendSeparators(node) {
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

/** The frontend fills in %date:yyyy-MM-dd% and %Node.widget% only for its own save nodes. @param {ComfyNode} node */
function expandPrefix(node) {
  const prefix = widgetOf(node, "filename_prefix");
  prefix.serializeValue = () => window.comfyAPI.utils.applyTextReplacements(app, prefix.value);
}

// The frontend zooms out until a template fits, however small that makes it. Ours start at their left edge instead.
function keepTemplateReadable() {
  const view = app.graph.extra?.sana_sprint_view;
  if (!view) return;
  delete app.graph.extra.sana_sprint_view; // from now on the view is the user's
  const show = () => {
    const { ds } = app.canvas;
    if (ds.scale >= READABLE_SCALE) return;
    ds.scale = READABLE_SCALE;
    ds.offset = [...view.offset];
    app.canvas.setDirty(true, true);
  };
  show();
  requestAnimationFrame(() => requestAnimationFrame(show)); // older frontends fit it a frame later
}

app.registerExtension({
  name: "SanaSprint",
  setup() {
    showNotices();
    showErrors();
    api.addEventListener("execution_start", () => panel.close());
    showRefusals();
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
    if (node.comfyClass?.startsWith("SanaSprint")) mendSeparators(node);
  },
});
