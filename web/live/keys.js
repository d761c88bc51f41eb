// The pad's keys, which work from a click in the panel until a click elsewhere.
import { element } from "../dom.js";

/** @type {Record<string, import("./brush.js").Tool>} */
const TOOLS = { b: "brush", e: "eraser", g: "fill", i: "eyedropper" };
/** @type {Record<string, string>} */
const BRACKETS = { BracketLeft: "[", BracketRight: "]" };

/** A layout without Latin letters goes by the key's place. @param {KeyboardEvent} event */
function keyOf({ key, code }) {
  return (/^[ -~]$/.test(key) ? key : (BRACKETS[code] ?? code.replace("Key", ""))).toLowerCase();
}

/**
 * Returns a function that gives the keys to the pad.
 * @param {HTMLElement} panel @param {import("./pad.js").Pad} pad @param {import("./brush.js").Brush} brush
 */
export function listenToKeys(panel, pad, brush) {
  // While an input has the focus, the page leaves the keys alone. Its own Ctrl+Z would undo the whole workflow.
  const holder = panel.appendChild(element("input", { className: "sana-live-keys", readOnly: true, tabIndex: -1, ariaHidden: "true" }));
  const take = () => holder.focus({ preventScroll: true });

  panel.addEventListener("keydown", (event) => {
    const key = keyOf(event);
    // Some layouts type a bracket with AltGr, which Windows reports as Ctrl and Alt.
    if ((event.ctrlKey || event.metaKey) && !event.altKey) {
      if (key !== "z" && key !== "y") return;
      pad.travel(key === "z" && !event.shiftKey ? "undo" : "redo");
    } else if (key === "[" || key === "]") brush.resize(key === "]" ? 1 : -1);
    else if (Object.hasOwn(TOOLS, key) && !event.altKey) brush.set({ tool: TOOLS[key] });
    else return;
    event.preventDefault(); // The browser would also undo the last typing, wherever that was.
    event.stopPropagation();
  });
  pad.canvas.addEventListener("pointerdown", ({ button }) => button === 0 && take());
  // A button that kept the focus after a click would take Space, the key for panning, and pass Ctrl+Z to the page.
  panel.addEventListener("click", ({ detail: clicks, target }) => {
    if (clicks && target instanceof Element && !target.closest("[type=color], [role=status]")) take();
  });
  return take;
}
