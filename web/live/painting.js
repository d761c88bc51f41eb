// What a mouse, a pen or a finger does on the pad.
import { element } from "../dom.js";
import { floodFill } from "./flood_fill.js";
import { colourAt, penOf, pointOf } from "./pixels.js";

export class Painting {
  #pad;
  #brush;
  #outline = element("div", { className: "sana-live-outline", hidden: true });
  /** @type {{ pointer: number, x: number, y: number } | undefined} */ #stroke;

  /** @param {import("./pad.js").Pad} pad @param {import("./brush.js").Brush} brush */
  constructor(pad, brush) {
    this.#pad = pad;
    this.#brush = brush;
    const { canvas, root } = pad;
    root.append(this.#outline);
    canvas.onpointerdown = (event) => this.#begin(event);
    canvas.onpointermove = (event) => {
      this.#moveOutline(event);
      this.#extend(event);
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#end(event);
    canvas.onpointerleave = () => (this.#outline.hidden = true);
    brush.watch(({ tool }) => {
      root.dataset.tool = tool;
      this.#sizeOutline();
    });
  }

  /** The page may be zoomed, so the outline is placed in shares of the pad. @param {PointerEvent} event */
  #moveOutline({ clientX, clientY }) {
    const { left, top, width, height } = this.#pad.canvas.getBoundingClientRect();
    this.#outline.style.left = `${(100 * (clientX - left)) / width}%`;
    this.#outline.style.top = `${(100 * (clientY - top)) / height}%`;
    this.#outline.hidden = false;
    this.#sizeOutline();
  }

  #sizeOutline() {
    this.#outline.style.width = `${(100 * this.#brush.settings.size) / this.#pad.widthOnShow}%`;
  }

  /** @param {PointerEvent} event */
  #begin(event) {
    if (event.button !== 0 || this.#stroke) return;
    event.preventDefault();
    const { canvas } = this.#pad;
    const { tool, colour } = this.#brush.settings;
    if (tool === "eyedropper" || event.altKey) return this.#brush.dip(colourAt(canvas, pointOf(canvas, event)));
    this.#pad.beginPainting();
    if (tool !== "eraser") this.#brush.rememberColour();
    if (tool === "fill") {
      floodFill(penOf(canvas), pointOf(canvas, event), colour);
      this.#pad.markChanged();
      return this.#pad.finishChange();
    }
    canvas.setPointerCapture(event.pointerId);
    this.#stroke = { pointer: event.pointerId, ...pointOf(canvas, event) };
    this.#extend(event);
  }

  /** @param {PointerEvent} event */
  #extend(event) {
    const stroke = this.#stroke;
    if (stroke?.pointer !== event.pointerId) return;
    const { tool, colour, size } = this.#brush.settings;
    const pen = penOf(this.#pad.canvas);
    const steps = event.getCoalescedEvents?.() ?? [];
    pen.globalCompositeOperation = tool === "eraser" ? "destination-out" : "source-over";
    Object.assign(pen, { strokeStyle: colour, lineCap: "round" });
    for (const step of steps.length ? steps : [event]) {
      const point = pointOf(this.#pad.canvas, step);
      pen.lineWidth = size * (step.pointerType === "pen" ? 0.25 + 1.5 * step.pressure : 1);
      pen.beginPath();
      pen.moveTo(stroke.x, stroke.y);
      pen.lineTo(point.x + 0.01, point.y); // a line of no length leaves no dot
      pen.stroke();
      Object.assign(stroke, point);
    }
    pen.globalCompositeOperation = "source-over";
    this.#pad.markChanged();
  }

  /** @param {PointerEvent} event */
  #end(event) {
    if (this.#stroke?.pointer !== event.pointerId) return;
    this.#stroke = undefined;
    this.#pad.finishChange();
  }
}
