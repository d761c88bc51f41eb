// With keep off, Save sends its pictures as previews that name no node, which the frontend does not show.
import { api } from "../../scripts/api.js";
import { element } from "./dom.js";
import { listenTo } from "./widgets.js";

const LEAST_HEIGHT = 200;
const SHEET_STYLE = `display: grid; grid-auto-rows: minmax(0, 1fr); gap: 2px; min-height: ${LEAST_HEIGHT}px; contain: size`;
const PICTURE_STYLE = "width: 100%; height: 100%; object-fit: contain";

/** @type {Blob[]} what the running node has sent */
let received = [];
/** @type {WeakMap<object, Blob[]>} for a result that reaches its node late */
const sentWith = new WeakMap();

export function collectUnkeptPictures() {
  api.addEventListener("executing", () => (received = []));
  api.addEventListener("b_preview", ({ detail: file }) => received.push(file));
  api.addEventListener("executed", ({ detail: { output } }) => output && sentWith.set(output, received));
}

/** @param {ComfyNode} node */
export function showUnkeptPictures(node) {
  const sheet = element("div", { className: "sana-unkept", style: SHEET_STYLE });
  /** @type {ComfyWidget | undefined} */
  let widget;
  listenTo(node, "onExecuted", (output) => {
    const files = output.images?.length ? [] : (sentWith.get(output) ?? received);
    for (const old of sheet.querySelectorAll("img")) URL.revokeObjectURL(old.src);
    sheet.replaceChildren(...files.map((file) => element("img", { src: URL.createObjectURL(file), style: PICTURE_STYLE })));
    sheet.style.gridTemplateColumns = `repeat(${Math.ceil(Math.sqrt(files.length))}, minmax(0, 1fr))`;
    if (files.length) {
      // The canvas would go on showing the last picture that was kept.
      node.imgs = undefined;
      node.widgets?.filter((each) => each.name.startsWith("$$")).forEach((each) => node.removeWidget(each));
      widget ??= node.addDOMWidget("unkept", "sana_sprint_unkept", sheet, { serialize: false, getMinHeight: () => LEAST_HEIGHT });
      widget.serialize = false;
    } else if (widget) {
      node.removeWidget(widget);
      widget = undefined;
    }
    node.setDirtyCanvas(true);
  });
}
