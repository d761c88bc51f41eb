// The controls of the sketch pad and of its brush.
import { element } from "../dom.js";
import { t } from "../words.js";
import { SIZES } from "./brush.js";
import { button, setPressed } from "./buttons.js";
import { EMPTY } from "./sketches.js";

/**
 * @param {import("./pad.js").Pad} pad
 * @param {import("./brush.js").Brush} brush
 * @param {(file: File) => void} onFile
 */
export function padTools(pad, brush, onFile) {
  /** @param {import("./brush.js").Tool} tool @param {string} label @param {string} key */
  function toolButton(tool, label, key) {
    const made = button(label, tool, () => brush.set({ tool }), { key });
    brush.watch((settings) => setPressed(made, settings.tool === tool));
    return made;
  }
  const chooser = element("input", { type: "file", accept: "image/*" });
  chooser.onchange = () => {
    if (chooser.files?.[0]) onFile(chooser.files[0]);
    chooser.value = ""; // so that the same file can be chosen again
  };
  return [
    toolButton("brush", t("Brush"), "B"),
    toolButton("eraser", t("Eraser"), "E"),
    toolButton("fill", t("Fill"), "G"),
    toolButton("eyedropper", t("Eyedropper"), "I"),
    button(t("Undo"), "undo", () => pad.travel("undo"), { key: "Ctrl+Z" }),
    button(t("Redo"), "redo", () => pad.travel("redo"), { key: "Ctrl+Shift+Z" }),
    button(t("Clear"), "clear", () => pad.bringBack(EMPTY)),
    button(t("Open a picture"), "picture", () => chooser.click()),
  ];
}

/** @param {import("./brush.js").Brush} brush */
export function palette(brush) {
  const size = element("input", { type: "range", ...SIZES, title: `${t("Brush size")} ([, ])`, ariaLabel: t("Brush size") });
  size.oninput = () => brush.set({ size: size.valueAsNumber });
  const well = element("input", { type: "color", title: t("Colour"), ariaLabel: t("Colour") });
  well.oninput = () => brush.dip(well.value);
  const swatches = element("div", { className: "sana-live-swatches" });
  const swatch = (/** @type {string} */ colour) =>
    element("button", { type: "button", title: colour, style: `background: ${colour}`, onclick: () => brush.dip(colour) });
  /** @type {string[] | undefined} */
  let listed;
  brush.watch((settings) => {
    size.valueAsNumber = settings.size;
    well.value = settings.colour;
    if (listed !== settings.recent) swatches.replaceChildren(...(listed = settings.recent).map(swatch));
  });
  return element("div", { className: "sana-live-palette" }, size, well, swatches);
}
