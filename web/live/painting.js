// What a mouse, a pen or a finger does on the pad.
import { element } from "../dom.js";
import { floodFill } from "./flood_fill.js";
import { colourAt, penOf, pointOf } from "./pixels.js";

/** @param {import("./pad.js").Pad} pad @param {import("./brush.js").Brush} brush */
export function takeStrokes(pad, brush) {
  const { canvas, root } = pad;
  const pen = penOf(canvas);
  const outline = root.appendChild(element("div", { className: "sana-live-outline", hidden: true }));
  /** @type {{ pointer: number, x: number, y: number } | undefined} */ let stroke;

  function sizeOutline() {
    outline.style.width = `${(100 * brush.settings.size) / pad.widthOnShow}%`;
  }

  /** @param {PointerEvent} event */
  function extend(event) {
    if (stroke?.pointer !== event.pointerId) return;
    const { tool, colour, size } = brush.settings;
    const steps = event.getCoalescedEvents?.() ?? [];
    pen.globalCompositeOperation = tool === "eraser" ? "destination-out" : "source-over";
    Object.assign(pen, { strokeStyle: colour, lineCap: "round" });
    for (const step of steps.length ? steps : [event]) {
      const point = pointOf(canvas, step);
      pen.lineWidth = size * (step.pointerType === "pen" ? 0.25 + 1.5 * step.pressure : 1);
      pen.beginPath();
      pen.moveTo(stroke.x, stroke.y);
      pen.lineTo(point.x + 0.01, point.y); // a line of no length leaves no dot
      pen.stroke();
      Object.assign(stroke, point);
    }
    pen.globalCompositeOperation = "source-over";
    pad.markChanged();
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0 || stroke) return;
    event.preventDefault();
    const { tool, colour } = brush.settings;
    if (tool === "eyedropper" || event.altKey) return brush.dip(colourAt(canvas, pointOf(canvas, event)));
    pad.beginPainting();
    if (tool !== "eraser") brush.rememberColour();
    if (tool === "fill") {
      floodFill(pen, pointOf(canvas, event), colour);
      pad.markChanged();
      return pad.finishChange();
    }
    canvas.setPointerCapture(event.pointerId);
    stroke = { pointer: event.pointerId, ...pointOf(canvas, event) };
    extend(event);
  };
  canvas.onpointermove = (event) => {
    // The page may be zoomed, so the outline is placed in shares of the pad.
    const { left, top, width, height } = canvas.getBoundingClientRect();
    outline.style.left = `${(100 * (event.clientX - left)) / width}%`;
    outline.style.top = `${(100 * (event.clientY - top)) / height}%`;
    outline.hidden = false;
    sizeOutline();
    extend(event);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (stroke?.pointer !== event.pointerId) return;
    stroke = undefined;
    pad.finishChange();
  };
  canvas.onpointerleave = () => (outline.hidden = true);
  brush.watch(({ tool }) => {
    root.dataset.tool = tool;
    sizeOutline();
  });
}
