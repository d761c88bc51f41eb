import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addStyleSheet } from "./dom.js";
import { fixSeparators } from "./downloads/loaders.js";
import { explainMissingFiles, followChosenFiles, offerMissingFiles, offerRepair, panel } from "./downloads/missing_files.js";
import { offer, offerItsSettings } from "./dropped_pictures.js";
import { noteDeliveries, showEarlyResults } from "./early_results.js";
import { expandPrefix } from "./file_prefix.js";
import { idleNodes, showErrors, showNotices } from "./messages.js";
import { noteChanges, translateOldApiGraph, translateOldWorkflow } from "./old_workflows.js";
import { enlargeNotes, keepTemplateReadable } from "./templates.js";
import { collectUnkeptPictures, showUnkeptPictures } from "./unkept_pictures.js";
import { listenTo, widgetOf } from "./widgets.js";
import { onFileOpened, onWorkflowOpened } from "./workflow_tabs.js";

/** Keeps width, height and aspect_ratio from contradicting each other. @param {ComfyNode} node */
function linkSizeWidgets(node) {
  const [width, height, ratio] = ["width", "height", "aspect_ratio"].map((name) => widgetOf(node, name));
  listenTo(ratio, "callback", () => {
    const size = /^(\d+) x (\d+)/.exec(ratio.value);
    if (size) [width.value, height.value] = [Number(size[1]), Number(size[2])];
  });
  for (const side of [width, height]) {
    listenTo(side, "callback", () => {
      if (!ratio.value.startsWith(`${width.value} x ${height.value} `)) ratio.value = "custom";
    });
  }
}

app.registerExtension({
  name: "SanaSprint",
  init() {
    addStyleSheet(new URL("downloads/panel.css", import.meta.url));
    for (const listener of [enlargeNotes, noteChanges, offerMissingFiles, () => offer.remove()]) onWorkflowOpened(listener);
    for (const listener of [translateOldApiGraph, offerItsSettings]) onFileOpened(listener);
  },
  setup() {
    showNotices();
    showErrors(offerRepair);
    api.addEventListener("graphChanged", followChosenFiles);
    // The page looks for changes before a dropdown of Nodes 2.0 has made its own.
    for (const type of ["click", "keyup"]) addEventListener(type, () => setTimeout(followChosenFiles), true);
    api.addEventListener("execution_start", () => panel.close());
    api.addEventListener("promptQueueing", explainMissingFiles);
    collectUnkeptPictures();
    showEarlyResults();
    panel.rejoin();
  },
  beforeConfigureGraph: translateOldWorkflow,
  afterConfigureGraph() {
    idleNodes.clear();
    keepTemplateReadable();
  },
  /** @param {ComfyNode} node */
  nodeCreated(node) {
    if (node.comfyClass === "SanaSprintEmptyLatent") linkSizeWidgets(node);
    if (node.comfyClass === "SanaSprintSave") {
      expandPrefix(node);
      showUnkeptPictures(node);
      noteDeliveries(node);
    }
  },
  /** @param {ComfyNode} node */
  loadedGraphNode(node) {
    if (node.comfyClass?.startsWith("SanaSprint")) fixSeparators(node);
  },
});
