// The controls of the sketch pad.
import { element } from "../dom.js";
import { button, setPressed } from "./buttons.js";

const TOOLS = /** @type {const} */ ({ brush: "Brush", eraser: "Eraser", fill: "Fill" });

/**
 * @param {import("./pad.js").Pad} pad
 * @param {(error: Error) => void} onError
 */
export function padTools(pad, onError) {
  const tools = /** @type {(keyof TOOLS)[]} */ (Object.keys(TOOLS));
  const toolButtons = tools.map((tool) => button(TOOLS[tool], tool, () => choose(tool)));
  /** @param {keyof TOOLS} tool */
  function choose(tool) {
    pad.tool = tool;
    toolButtons.forEach((each, place) => setPressed(each, tools[place] === tool));
  }
  choose(pad.tool);

  const colour = element("input", { type: "color", value: pad.colour, title: "Colour", ariaLabel: "Colour" });
  colour.oninput = () => {
    pad.colour = colour.value;
    if (pad.tool === "eraser") choose("brush");
  };
  const size = element("input", { type: "range", min: 4, max: 256, title: "Brush size", ariaLabel: "Brush size" });
  size.valueAsNumber = pad.brushSize;
  size.oninput = () => (pad.brushSize = size.valueAsNumber);

  const chooser = element("input", { type: "file", accept: "image/*" });
  chooser.onchange = () => {
    if (chooser.files?.[0]) pad.open(chooser.files[0]).catch(onError);
    chooser.value = ""; // so that the same file can be chosen again
  };
  return [
    colour,
    size,
    ...toolButtons,
    button("Undo", "undo", () => pad.undo()),
    button("Clear", "clear", () => pad.clear()),
    button("Open a picture", "picture", () => chooser.click()),
  ];
}
