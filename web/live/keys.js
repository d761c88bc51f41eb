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

export class Keys {
  #pad;
  #brush;
  // While an input has the focus, the page leaves the keys alone. Its own Ctrl+Z would undo the whole workflow.
  #holder = element("input", { className: "sana-live-keys", readOnly: true, tabIndex: -1, ariaHidden: "true" });

  /** @param {HTMLElement} panel @param {import("./pad.js").Pad} pad @param {import("./brush.js").Brush} brush */
  constructor(panel, pad, brush) {
    this.#pad = pad;
    this.#brush = brush;
    panel.append(this.#holder);
    panel.addEventListener("keydown", (event) => {
      const action = this.#actionFor(event);
      if (!action) return;
      event.preventDefault(); // The browser would also undo the last typing, wherever that was.
      event.stopPropagation();
      action();
    });
    pad.canvas.addEventListener("pointerdown", ({ button }) => button === 0 && this.take());
    // A button that kept the focus after a click would take Space, the key for panning, and pass Ctrl+Z to the page.
    panel.addEventListener("click", ({ detail: clicks, target }) => {
      if (clicks && target instanceof Element && !target.closest("[type=color], [role=status]")) this.take();
    });
  }

  take() {
    this.#holder.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
  #actionFor(event) {
    const key = keyOf(event);
    // Some layouts type a bracket with AltGr, which Windows reports as Ctrl and Alt.
    const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (isCommand) {
      return key === "z" || key === "y" ? () => this.#pad.travel(key === "z" && !event.shiftKey ? "undo" : "redo") : undefined;
    }
    if (key === "[" || key === "]") return () => this.#brush.resize(key === "]" ? 1 : -1);
    return Object.hasOwn(TOOLS, key) && !event.altKey ? () => this.#brush.set({ tool: TOOLS[key] }) : undefined;
  }
}
