// From switching Live on to switching it off: watch the node, send what changes, and hand on the frames.
import { toast } from "../messages.js";
import { valuesOf } from "../widgets.js";
import { t } from "../words.js";
import { asDrawn } from "./choices.js";
import { Connection } from "./connection.js";
import { frameRate } from "./frame_rate.js";
import { drawAlike, exportUpstream, workflowFingerprint } from "./upstream.js";

const SEND_MS = 30;
const WORKFLOW_CHECK_MS = 100;
const SLOW_MS = 1000;
const UNANSWERED_CAMERA_FRAMES = 2;

/**
 * @typedef {import("./sketches.js").Sketch} Sketch
 *
 * @typedef {object} Frame what a picture was drawn from
 * @property {import("./upstream.js").Upstream} upstream
 * @property {Record<string, unknown>} values of the Live node's widgets, with the sketch's pixels for its name
 * @property {Sketch} sketch
 * @property {number} sentAt
 *
 * @typedef {object} Listener
 * @property {(frame: Frame, picture: ImageBitmap) => void} onFrame
 * @property {(text: string) => void} onError
 * @property {(text: string) => void} onStatus
 */

export class Session {
  #node;
  #camera;
  #sketchOnPad;
  #listener;
  #connection;
  #countFrame = frameRate();
  #isStopped = false;

  /** @type {import("./upstream.js").Upstream | undefined} */ #upstream;
  #fingerprint = "";
  #checkedAt = -Infinity;
  #isExporting = false;

  /** @type {Frame | undefined} */ #lastSent;
  /** @type {Map<number, Frame>} */ #unanswered = new Map();
  #lastId = 0;
  #shownId = 0;
  #wasRefused = false; // so the server may not have the graph

  /**
   * @param {ComfyNode} node
   * @param {import("./camera.js").Camera} camera
   * @param {() => Sketch | undefined} sketchOnPad gives nothing while a saved sketch is still on its way
   * @param {Listener} listener
   */
  constructor(node, camera, sketchOnPad, listener) {
    this.#node = node;
    this.#camera = camera;
    this.#sketchOnPad = sketchOnPad;
    this.#listener = listener;
    this.#connection = new Connection({
      onOpen: () => this.sendAll(),
      onLost: () => {
        this.#unanswered.clear();
        listener.onStatus(t("Waiting for the server"));
      },
      onPicture: (id, file) => this.#onPicture(id, file),
      onMessage: ({ id, error, notice }) => {
        if (id !== undefined) {
          this.#answered(id);
          this.#shownId = id;
        } else if (error) {
          this.#forgetUnanswered();
        }
        if (notice) toast("warn", notice);
        if (error) this.#fail(error);
      },
    });
    requestAnimationFrame((now) => this.#watch(now));
  }

  stop() {
    this.#isStopped = true;
    this.#connection.close();
  }

  sendAll() {
    this.#lastSent = undefined;
  }

  /** Widgets change in many ways, of which few raise an event, so they are compared on every repaint. @param {number} now */
  #watch(now) {
    if (this.#isStopped) return;
    requestAnimationFrame((later) => this.#watch(later));
    if (document.hidden) return;
    if (now - this.#checkedAt >= WORKFLOW_CHECK_MS && !this.#isExporting) this.#checkWorkflow(now);
    const sinceLast = now - (this.#lastSent?.sentAt ?? -Infinity);
    if (this.#upstream && this.#connection.isReady && sinceLast >= SEND_MS) {
      if (this.#unanswered.size < UNANSWERED_CAMERA_FRAMES || sinceLast > SLOW_MS) this.#camera.capture();
      this.#sendChanges(this.#upstream, now);
    }
    const [oldest] = this.#unanswered.values();
    if (oldest && now - oldest.sentAt > SLOW_MS) this.#listener.onStatus(t("Drawing"));
  }

  /** @param {number} now */
  async #checkWorkflow(now) {
    this.#checkedAt = now;
    const fingerprint = workflowFingerprint();
    if (fingerprint === this.#fingerprint) return;
    this.#fingerprint = fingerprint;
    this.#isExporting = true;
    try {
      const exported = await exportUpstream(this.#node);
      if (this.#upstream && drawAlike(exported, this.#upstream)) this.#upstream.workflow = exported.workflow;
      else this.#upstream = exported;
    } catch (error) {
      this.#upstream = undefined;
      this.#forgetUnanswered();
      this.#camera.stop();
      this.#fail(/** @type {Error} */ (error).message);
    }
    this.#isExporting = false;
  }

  /** @param {import("./upstream.js").Upstream} upstream @param {number} now */
  #sendChanges(upstream, now) {
    const sketch = this.#sketchOnPad();
    if (!sketch) return;
    const values = valuesOf(this.#node);
    values.sketch = sketch.dataUrl ?? sketch.name;
    const own = Object.entries(asDrawn(values)).filter(([name]) => !(name in upstream.graph[upstream.key].inputs));
    const sent = this.#lastSent?.upstream === upstream ? asDrawn(this.#lastSent.values) : undefined;
    const changes = own.filter(([name, value]) => !Object.is(sent?.[name], value));
    if (sent && !changes.length) return;
    const id = ++this.#lastId;
    if (sent && !this.#wasRefused) this.#connection.send({ id, inputs: Object.fromEntries(changes) });
    else this.#connection.send({ id, graph: upstream.graph, inputs: Object.fromEntries(own) });
    this.#wasRefused = false;
    this.#lastSent = { upstream, values, sketch, sentAt: now };
    this.#unanswered.set(id, this.#lastSent);
  }

  /** A frame that still comes for them is dropped, so that it does not wipe an error. */
  #forgetUnanswered() {
    this.#unanswered.clear();
    this.#shownId = this.#lastId;
    this.#wasRefused = true;
  }

  /** The inputs before it were passed over. @param {number} id */
  #answered(id) {
    const frame = this.#unanswered.get(id);
    for (const each of this.#unanswered.keys()) if (each <= id) this.#unanswered.delete(each);
    return frame;
  }

  /** @param {number} id @param {Blob} file */
  async #onPicture(id, file) {
    const frame = this.#answered(id);
    const picture = await createImageBitmap(file);
    if (frame && id > this.#shownId && !this.#isStopped) {
      this.#shownId = id;
      this.#listener.onFrame(frame, picture);
      this.#listener.onStatus(this.#countFrame(frame.sentAt));
    }
    picture.close();
  }

  /** @param {string} text */
  #fail(text) {
    if (this.#isStopped) return;
    this.#listener.onStatus("");
    this.#listener.onError(text);
  }
}
