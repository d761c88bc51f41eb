// The sketch pad. What is transparent shows white, and a pad that looks empty is empty.
import { element } from "../dom.js";
import { t } from "../words.js";
import { History } from "./history.js";
import { asJpeg, looksEmpty, penOf } from "./pixels.js";
import { EMPTY, newSketch, randomId } from "./sketches.js";

const LONG_SIDE = 768;

/**
 * @typedef {import("./sketches.js").Sketch} Sketch
 * @typedef {{ pixels: ImageData, hasPhoto: boolean, sketch: Sketch | undefined, work: string, values?: Values }} Snapshot
 * @typedef {Record<string, unknown>} Values of the node's widgets
 */

export class Pad {
  ratio = 1; // of the result. A sketch of another shape keeps its own, and is cropped as the server crops it
  onTouched = () => {}; // before any change but the camera's
  swapValues = (/** @type {Values} */ values) => values; // sets them, and returns those that they replace
  /** @type {History<Snapshot>} */ history = new History();
  work = randomId(); // It names what is being painted. A stroke keeps it, and a whole new picture does not.
  canvas = element("canvas", { width: LONG_SIDE, height: LONG_SIDE, ariaLabel: t("Sketch pad") });
  root = element("div", { className: "sana-live-picture sana-live-pad" }, this.canvas);

  #pen = penOf(this.canvas);
  /** @type {Sketch | undefined} */ #sketch = EMPTY; // made when it is next asked for
  #hasPhoto = false; // A photograph as PNG would be slow to send.

  /** @param {() => void} commit called when a stroke or another change is complete */
  constructor(commit) {
    this.commit = commit;
  }

  get sketch() {
    return (this.#sketch ??= newSketch(this.#hasPhoto ? asJpeg(this.canvas) : this.canvas.toDataURL("image/png")));
  }

  /** In the pixels that the next stroke will have. */
  get widthOnShow() {
    const { width, height } = this.canvas;
    return this.#isBare ? LONG_SIDE * Math.min(1, this.ratio) : Math.min(width, height * this.ratio);
  }

  /** A saved sketch. Its file is kept as it is until it is painted on, so that it draws the same picture. @param {Sketch} sketch */
  async show(sketch) {
    this.#sketch = sketch;
    this.#hasPhoto = Boolean(sketch.dataUrl && !sketch.dataUrl.startsWith("data:image/png"));
    this.#pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    if (!sketch.dataUrl) return;
    const picture = Object.assign(new Image(), { src: sketch.dataUrl });
    const isReadable = await picture.decode().then(() => true, () => false); // the server says what is wrong
    if (isReadable && this.#sketch === sketch) this.#cover(picture, picture.width / picture.height);
  }

  /** Like `show`, but as a step that can be undone. @param {Sketch} sketch @param {Values} [values] */
  bringBack(sketch, values) {
    this.onTouched();
    if (!values && sketch.name === this.sketch.name) return;
    this.beginAnother(values && this.swapValues(values));
    this.show(sketch);
    this.commit();
  }

  /** @param {File} file */
  async open(file) {
    const picture = await createImageBitmap(file).catch(() => {
      throw new Error(t("{name} is not a picture that this browser can read. Save it as PNG or JPEG.", { name: file.name }));
    });
    this.take(picture);
    picture.close();
  }

  /** @param {ImageBitmap | HTMLCanvasElement} picture */
  take(picture) {
    this.onTouched();
    this.beginAnother();
    this.#cover(picture, picture.width / picture.height);
    this.#hasPhoto = true;
    this.markChanged();
    this.finishChange();
  }

  /** As in a mirror. @param {HTMLVideoElement} video */
  showVideo(video) {
    this.#cover(video, video.videoWidth / video.videoHeight, { isMirrored: true });
    this.#hasPhoto = true;
    this.markChanged();
  }

  /** Call this before the whole picture is replaced. @param {Values} [values] that go with it */
  beginAnother(values) {
    this.history.add({ ...this.#snapshot(), values });
    this.work = randomId();
  }

  beginPainting() {
    this.onTouched();
    this.history.add(this.#snapshot());
    if (this.#isBare) this.#reshape(this.ratio);
  }

  markChanged() {
    this.#sketch = undefined;
  }

  finishChange() {
    if (looksEmpty(this.canvas, this.ratio)) {
      this.show(EMPTY);
      this.work = randomId();
    }
    this.commit();
  }

  /** @param {"undo" | "redo"} way */
  travel(way) {
    this.onTouched();
    const present = this.#snapshot();
    const snapshot = this.history.travel(way, present);
    if (!snapshot) return;
    present.values = snapshot.values && this.swapValues(snapshot.values);
    Object.assign(this.canvas, { width: snapshot.pixels.width, height: snapshot.pixels.height });
    this.#pen.putImageData(snapshot.pixels, 0, 0);
    this.#hasPhoto = snapshot.hasPhoto;
    this.#sketch = snapshot.sketch;
    this.work = snapshot.work;
    this.commit();
  }

  get #isBare() {
    return this.#sketch !== undefined && !this.#sketch.dataUrl;
  }

  /** @returns {Snapshot} */
  #snapshot() {
    const pixels = this.#pen.getImageData(0, 0, this.canvas.width, this.canvas.height);
    return { pixels, hasPhoto: this.#hasPhoto, sketch: this.#sketch, work: this.work };
  }

  /** It also wipes the canvas. @param {number} ratio */
  #reshape(ratio) {
    this.canvas.width = Math.max(1, Math.round(LONG_SIDE * Math.min(1, ratio)));
    this.canvas.height = Math.max(1, Math.round(LONG_SIDE / Math.max(1, ratio)));
  }

  /** @param {CanvasImageSource} source @param {number} ratio */
  #cover(source, ratio, { isMirrored = false } = {}) {
    this.#reshape(ratio);
    const { width, height } = this.canvas;
    this.#pen.save();
    if (isMirrored) this.#pen.setTransform(-1, 0, 0, 1, width, 0);
    this.#pen.imageSmoothingQuality = "high";
    this.#pen.drawImage(source, 0, 0, width, height);
    this.#pen.restore();
  }
}
