// The sketch widget's value, which is the name of the last finished sketch on the pad.
import { t } from "../words.js";
import { activeWorkflow } from "../workflow_tabs.js";
import { EMPTY, findSketch, isInline, newSketch, saveDraft, upload } from "./sketches.js";

export const missingSketch = () => t("The sketch is missing from this browser and this server. Paint one, or clear the pad.");

/** @typedef {import("./sketches.js").Sketch} Sketch */

/** @type {Set<string>} A file may hold these names, so their drafts must stay. */
const published = new Set();

export class SketchValue {
  #pad;
  #onError;
  #sketch = EMPTY;
  /** @type {Promise<void> | undefined} */ #finding;
  /** @type {Promise<void> | undefined} */ #uploading;

  /** @param {import("./pad.js").Pad} pad @param {(text: string) => void} onError */
  constructor(pad, onError) {
    this.#pad = pad;
    this.#onError = onError;
  }

  get name() {
    return this.#sketch.name;
  }

  get isBeingFound() {
    return this.#finding !== undefined;
  }

  /** A workflow holds a name, or the pixels themselves if an earlier release saved it. @param {unknown} value */
  set(value) {
    const text = typeof value === "string" ? value : "";
    if (text === this.name) return;
    this.#take(isInline(text) ? newSketch(text) : text ? { name: text } : EMPTY);
    published.add(this.name);
    this.#finding = this.#sketch.dataUrl === undefined ? this.#find(this.#sketch) : undefined;
  }

  /** Take what is on the pad now. */
  commit() {
    const earlier = this.#sketch;
    if (earlier === this.#pad.sketch) return;
    this.#sketch = this.#pad.sketch;
    this.#finding = undefined;
    const savedFile = activeWorkflow()?.originalContent;
    this.#saveDraft(published.has(earlier.name) || savedFile?.includes(earlier.name) ? undefined : earlier);
  }

  /** For a Run. */
  startUpload() {
    this.commit();
    this.#uploading = Promise.resolve(this.#finding).then(() => upload(this.#sketch));
    this.#uploading.catch((error) => this.#onError(error.message));
  }

  /** The name for a job or an export, once an upload that was started has ended. */
  async publish() {
    const { name } = this;
    published.add(name);
    await this.#uploading?.finally(() => (this.#uploading = undefined));
    return name;
  }

  /** @param {Sketch} sketch */
  #take(sketch) {
    this.#sketch = sketch;
    this.#pad.show(sketch);
    if (sketch.dataUrl) this.#saveDraft();
  }

  /** @param {Sketch} wanted */
  async #find(wanted) {
    const found = await findSketch(wanted.name);
    if (this.#sketch !== wanted) return;
    this.#finding = undefined;
    if (!found.dataUrl) this.#onError(missingSketch());
    else if (this.#pad.sketch === wanted) this.#take(found);
  }

  /** @param {Sketch} [replaced] */
  #saveDraft(replaced) {
    saveDraft(this.#sketch, replaced).catch(() => {
      this.#onError(t("This browser cannot store the sketch. Press Run or Keep before you leave, to store it on the server."));
    });
  }
}
