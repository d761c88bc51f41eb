// The sketch pad. What is transparent shows white, and a pad that is all transparent is empty.
import { element } from "../dom.js";
import { floodFill } from "./flood_fill.js";
import { EMPTY, newSketch } from "./sketches.js";

const LONG_SIDE = 768;
const UNDO_STEPS = 20;
const JPEG_QUALITY = 0.9;

/**
 * @typedef {import("./sketches.js").Sketch} Sketch
 * @typedef {{ pixels: ImageData, hasPhoto: boolean, sketch: Sketch | undefined }} Snapshot
 */

export class Pad {
  /** @type {"brush" | "eraser" | "fill"} */ tool = "brush";
  colour = "#dc2828";
  brushSize = 64;
  ratio = 1; // of the result. A sketch of another shape keeps its own, and is cropped as the server crops it
  onTouched = () => {}; // before any change but the camera's

  #canvas = element("canvas", { width: LONG_SIDE, height: LONG_SIDE, ariaLabel: "Sketch pad" });
  #pen = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d", { willReadFrequently: true }));
  // While an input has the focus, Ctrl+Z is not taken by the page, which would undo the whole workflow.
  #keys = element("input", { readOnly: true, tabIndex: -1, ariaHidden: "true" });
  #onChanged;
  /** @type {Sketch | undefined} */ #sketch = EMPTY; // made when it is next asked for
  /** @type {Snapshot[]} */ #history = [];
  /** @type {{ pointer: number, x: number, y: number } | undefined} */ #stroke;
  #hasPhoto = false;

  /** @param {() => void} onChanged called when a stroke or another change is complete */
  constructor(onChanged) {
    this.#onChanged = onChanged;
    this.root = element("div", { className: "sana-live-picture sana-live-pad" }, this.#canvas, this.#keys);
    this.#canvas.onpointerdown = (event) => this.#begin(event);
    this.#canvas.onpointermove = (event) => this.#extend(event);
    this.#canvas.onpointerup = this.#canvas.onpointercancel = (event) => this.#end(event);
    this.#keys.onkeydown = (event) => {
      if ((event.ctrlKey || event.metaKey) && event.key === "z") this.undo();
    };
  }

  get sketch() {
    return (this.#sketch ??= newSketch(this.#encode()));
  }

  /** A saved sketch. Its file is kept as it is until it is painted on, so that it draws the same picture. @param {Sketch} sketch */
  async show(sketch) {
    this.#sketch = sketch;
    this.#hasPhoto = Boolean(sketch.dataUrl && !sketch.dataUrl.startsWith("data:image/png"));
    this.#pen.clearRect(0, 0, this.#canvas.width, this.#canvas.height);
    if (!sketch.dataUrl) return;
    const picture = Object.assign(new Image(), { src: sketch.dataUrl });
    const isReadable = await picture.decode().then(() => true, () => false); // the server says what is wrong
    if (isReadable && this.#sketch === sketch) this.#replaceWith(picture, picture.width / picture.height);
  }

  /** @param {File} file */
  async open(file) {
    const picture = await createImageBitmap(file).catch(() => {
      throw new Error(`${file.name} is not a picture that this browser can read. Save it as PNG or JPEG.`);
    });
    this.#touch();
    this.#replaceWith(picture, picture.width / picture.height);
    picture.close();
    this.#hasPhoto = true;
    this.#sketch = undefined;
    this.#onChanged();
  }

  /** As in a mirror. @param {HTMLVideoElement} video */
  showVideo(video) {
    this.#replaceWith(video, video.videoWidth / video.videoHeight, { isMirrored: true });
    this.#hasPhoto = true;
    this.#sketch = undefined;
  }

  /** Make what is on the pad now a step to come back to. */
  remember() {
    const pixels = this.#pen.getImageData(0, 0, this.#canvas.width, this.#canvas.height);
    this.#history.push({ pixels, hasPhoto: this.#hasPhoto, sketch: this.#sketch });
    if (this.#history.length > UNDO_STEPS) this.#history.shift();
  }

  takeKeys() {
    this.#keys.focus({ preventScroll: true });
  }

  commit() {
    this.#onChanged();
  }

  undo() {
    this.onTouched();
    const snapshot = this.#history.pop();
    if (!snapshot) return;
    Object.assign(this.#canvas, { width: snapshot.pixels.width, height: snapshot.pixels.height });
    this.#pen.putImageData(snapshot.pixels, 0, 0);
    this.#hasPhoto = snapshot.hasPhoto;
    this.#sketch = snapshot.sketch;
    this.#onChanged();
  }

  clear() {
    this.#touch();
    this.show(EMPTY);
    this.#onChanged();
  }

  #touch() {
    this.onTouched();
    this.remember();
  }

  /** It also wipes the canvas. @param {number} ratio */
  #reshape(ratio) {
    this.#canvas.width = Math.max(1, Math.round(LONG_SIDE * Math.min(1, ratio)));
    this.#canvas.height = Math.max(1, Math.round(LONG_SIDE / Math.max(1, ratio)));
  }

  /** @param {CanvasImageSource} source @param {number} ratio */
  #replaceWith(source, ratio, { isMirrored = false } = {}) {
    this.#reshape(ratio);
    const { width, height } = this.#canvas;
    this.#pen.save();
    if (isMirrored) this.#pen.setTransform(-1, 0, 0, 1, width, 0);
    this.#pen.imageSmoothingQuality = "high";
    this.#pen.drawImage(source, 0, 0, width, height);
    this.#pen.restore();
  }

  /** A photograph as PNG would be slow to send. */
  #encode() {
    if (!this.#hasPhoto) return this.#canvas.toDataURL("image/png");
    const flat = element("canvas", { width: this.#canvas.width, height: this.#canvas.height });
    const pen = /** @type {CanvasRenderingContext2D} */ (flat.getContext("2d", { willReadFrequently: true }));
    pen.fillStyle = "white";
    pen.fillRect(0, 0, flat.width, flat.height);
    pen.drawImage(this.#canvas, 0, 0);
    return flat.toDataURL("image/jpeg", JPEG_QUALITY);
  }

  /** In the canvas's pixels, which cover its box about the centre. @param {PointerEvent} event */
  #pointOf(event) {
    const box = this.#canvas.getBoundingClientRect();
    const zoom = Math.max(box.width / this.#canvas.width, box.height / this.#canvas.height);
    return {
      x: this.#canvas.width / 2 + (event.clientX - box.left - box.width / 2) / zoom,
      y: this.#canvas.height / 2 + (event.clientY - box.top - box.height / 2) / zoom,
    };
  }

  /** @param {PointerEvent} event */
  #begin(event) {
    if (event.button !== 0 || this.#stroke) return;
    event.preventDefault();
    this.takeKeys();
    this.#touch();
    if (this.#sketch && !this.#sketch.dataUrl) this.#reshape(this.ratio);
    const point = this.#pointOf(event);
    if (this.tool === "fill") {
      floodFill(this.#pen, point, this.colour);
      this.#sketch = undefined;
      this.#onChanged();
      return;
    }
    this.#canvas.setPointerCapture(event.pointerId);
    this.#stroke = { pointer: event.pointerId, ...point };
    this.#extend(event);
  }

  /** @param {PointerEvent} event */
  #extend(event) {
    const stroke = this.#stroke;
    if (stroke?.pointer !== event.pointerId) return;
    const pen = this.#pen;
    const steps = event.getCoalescedEvents?.() ?? [];
    pen.globalCompositeOperation = this.tool === "eraser" ? "destination-out" : "source-over";
    Object.assign(pen, { strokeStyle: this.colour, lineCap: "round" });
    for (const step of steps.length ? steps : [event]) {
      const point = this.#pointOf(step);
      pen.lineWidth = this.brushSize * (step.pointerType === "pen" ? 0.25 + 1.5 * step.pressure : 1);
      pen.beginPath();
      pen.moveTo(stroke.x, stroke.y);
      pen.lineTo(point.x + 0.01, point.y); // a line of no length leaves no dot
      pen.stroke();
      Object.assign(stroke, point);
    }
    pen.globalCompositeOperation = "source-over";
    this.#sketch = undefined;
  }

  /** @param {PointerEvent} event */
  #end(event) {
    if (this.#stroke?.pointer !== event.pointerId) return;
    this.#stroke = undefined;
    if (this.tool === "eraser" && this.#isBlank()) this.show(EMPTY);
    this.#onChanged();
  }

  #isBlank() {
    const { data } = this.#pen.getImageData(0, 0, this.#canvas.width, this.#canvas.height);
    return new Uint32Array(data.buffer).every((pixel) => pixel === 0);
  }
}
