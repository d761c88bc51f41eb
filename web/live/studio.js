// What the Live node shows, and how its parts work together.
import { app } from "../../../scripts/app.js";
import { element } from "../dom.js";
import { offerForARun, offerRepair, panel as downloadPanel } from "../downloads/missing_files.js";
import { isFed, listenTo, setValue, setValues, valuesOf, widgetOf } from "../widgets.js";
import { t } from "../words.js";
import { Brush } from "./brush.js";
import { button, setPressed } from "./buttons.js";
import { Camera } from "./camera.js";
import { deskOf, fileDesk } from "./desks.js";
import { EarlierSketches } from "./earlier_sketches.js";
import { FullWindow } from "./full_window.js";
import { takeDrops } from "./given_pictures.js";
import { keep } from "./keep.js";
import { KeptStrip } from "./kept_strip.js";
import { listenToKeys } from "./keys.js";
import { MessageLine } from "./message_line.js";
import { Pad } from "./pad.js";
import { padTools, palette } from "./pad_tools.js";
import { takeStrokes } from "./painting.js";
import { asJpeg } from "./pixels.js";
import { Result } from "./result.js";
import { Session } from "./session.js";
import { missingSketch, SketchValue } from "./sketch_value.js";
import { EMPTY, findSketch } from "./sketches.js";
import { exportUpstream } from "./upstream.js";

/** @typedef {import("./session.js").Frame} Frame */

/** @type {Set<Studio>} those that are switched on */
export const liveStudios = new Set();

/** @param {string} part @param {...Node} children */
const box = (part, ...children) => element("div", { className: `sana-live-${part}` }, ...children);

export class Studio {
  #pad;
  #camera;
  #earlier;
  #strip;
  #takeKeys;
  #fullWindow;
  /** @type {import("./desks.js").Desk} */ #desk;
  /** @type {Session | undefined} */ #session;
  /** @type {Frame | undefined} */ #beingKept;

  #brush = new Brush();
  #result = new Result(this.#brush);
  #message = new MessageLine();
  #hint = element("span", { className: "sana-live-hint" }, t("Switch on Live, then type or paint"));
  #rate = element("span", { className: "sana-live-rate" });
  #switch = button(t("Live"), "power", () => this.#switchTo(!this.#session), { hasText: true });
  #cameraButton = button(t("Camera"), "camera", () => this.#toggleCamera());
  #reuseButton = button(t("Use the result as the sketch"), "reuse", () => this.#pad.take(this.#result.canvas), { isOnce: true });
  #keepButton = button(t("Keep"), "keep", () => this.#keep(), { hasText: true, isOnce: true });

  /** @param {ComfyNode} node @param {() => void} onSketchChanged */
  constructor(node, onSketchChanged) {
    this.node = node;
    const pad = (this.#pad = new Pad(() => {
      if (this.#message.text === missingSketch()) this.#message.say("");
      this.#message.outdate();
      this.value.commit();
      this.#earlier.notePad();
      fileDesk(node, this.#desk);
      onSketchChanged();
    }));
    takeStrokes(pad, this.#brush);
    this.#desk = { pad, brush: this.#brush, result: this.#result, isLive: false };
    this.value = new SketchValue(pad, (text) => this.#message.say(text, "error"));
    this.#earlier = new EarlierSketches(pad);
    this.#strip = new KeptStrip((record) => this.#bringBack(record));
    pad.swapValues = (values) => {
      const { sketch, ...before } = valuesOf(node);
      setValues(node, values);
      this.#fullWindow.showValues();
      return before;
    };
    this.#camera = new Camera(pad, () => setPressed(this.#cameraButton, this.#camera.isOn));
    pad.onTouched = () => this.#camera.stop();
    this.#keepButton.disabled = this.#reuseButton.disabled = true;
    this.#switch.classList.add("sana-live-switch");
    for (const toggle of [this.#switch, this.#cameraButton]) setPressed(toggle, false);

    this.panel = this.#layOut();
    this.root = box("widget", this.panel);
    this.#takeKeys = listenToKeys(this.panel, pad, this.#brush);
    this.#fullWindow = new FullWindow(node, this.panel, { onClosed: this.#takeKeys, onFile: this.open });
    this.#takeEvents();
    // The node has its other widgets by now. A saved workflow gives them their values later.
    for (const name of ["width", "height"]) listenTo(widgetOf(node, name), "callback", () => this.#fitPanes());
    new ResizeObserver(() => this.#fitPanes()).observe(this.panel);
  }

  /** For a node that goes out of the page. Its desk still says whether the user left it on. */
  close() {
    this.#setLive(false);
    this.#fullWindow.close();
  }

  /** For a node whose workflow has just been opened, perhaps not for the first time. */
  resume() {
    this.#strip.refresh();
    const left = deskOf(this.node);
    if (!left) return;
    if (left !== this.#desk) {
      Object.assign(this.#pad, { history: left.pad.history, work: left.pad.work });
      this.#brush.set(left.brush.settings);
      if (left.result.frame) this.#show(left.result.frame, left.result.canvas);
    }
    if (!this.#session) this.#switchTo(left.isLive);
  }

  /** A file that was missing may have come. */
  redraw() {
    this.#session?.sendAll();
  }

  /** @param {File} file */
  open = (file) => {
    this.#takeKeys();
    this.#pad.open(file).catch((error) => this.#message.say(error.message, "error"));
  };

  /** @param {{ picture: string, values: Record<string, any>, upstream?: Frame["upstream"] }} record a kept picture's */
  async #bringBack({ picture, values, upstream }) {
    const { sketch: name, ...settings } = values;
    const sketch = name ? await findSketch(name) : EMPTY;
    this.#pad.bringBack(sketch, settings);
    if (sketch.dataUrl === undefined) this.#message.say(missingSketch(), "error");
    if (this.#session) return;
    const frame = { upstream: upstream ?? (await exportUpstream(this.node)), values, sketch, sentAt: 0 };
    this.#show(frame, await createImageBitmap(await (await fetch(picture)).blob()));
  }

  #newSeed() {
    if (isFed(this.node, "seed")) this.#message.say(t("The seed comes from outside this node. Change it there."));
    else setValue(widgetOf(this.node, "seed"), Math.floor(Math.random() * 2 ** 32));
  }

  #layOut() {
    const tools = padTools(this.#pad, this.#brush, this.open);
    const bar = box(
      "bar",
      this.#switch,
      box("tools", ...tools, this.#earlier.button, this.#cameraButton),
      this.#rate,
      button(t("New seed"), "dice", () => this.#newSeed()),
      this.#reuseButton,
      this.#keepButton,
      button(t("Fill the window"), "expand", () => this.#fullWindow.toggle()),
    );
    const sketching = box("pane", this.#pad.root, this.#earlier.root);
    const drawn = box("pane", this.#result.canvas, this.#hint, this.#message.root);
    const foot = box("foot", palette(this.#brush), this.#strip.root);
    return element("div", { className: "sana-live" }, bar, box("panes", sketching, drawn), foot);
  }

  #takeEvents() {
    const { panel } = this;
    // Left alone, the page would drag the node.
    panel.addEventListener("pointerdown", (event) => event.button === 0 && event.stopPropagation());
    panel.addEventListener("wheel", (event) => {
      const isOverAList = event.target instanceof Element && event.target.closest(".sana-live-earlier, .sana-live-kept");
      if (isOverAList) event.stopPropagation();
      else if (!this.#fullWindow.isOpen && !panel.closest(".lg-node")) app.canvas.processMouseWheel(event);
    });
    this.#brush.addEventListener("change", () => fileDesk(this.node, this.#desk));
    takeDrops(panel, this.open);
  }

  #fitPanes() {
    const [width, height] = /** @type {const} */ (["width", "height"]).map((side) =>
      this.#result.frame && isFed(this.node, side) ? this.#result.canvas[side] : widgetOf(this.node, side).value,
    );
    this.#pad.ratio = width / height;
    this.panel.style.setProperty("--ratio", String(this.#pad.ratio));
  }

  /** @param {boolean} isOn */
  #switchTo(isOn) {
    this.#desk.isLive = isOn;
    fileDesk(this.node, this.#desk);
    this.#setLive(isOn);
  }

  /** @param {boolean} isOn */
  #setLive(isOn) {
    if (isOn === Boolean(this.#session)) return;
    this.#session?.stop();
    this.#session = undefined;
    if (isOn) {
      liveStudios.add(this);
      this.#session = new Session(this.node, this.#camera, () => (this.value.isBeingFound ? undefined : this.#pad.sketch), {
        onFrame: (frame, picture) => {
          this.#show(frame, picture);
          downloadPanel.close();
        },
        onError: (text) => this.#showFrameError(text),
        onStatus: (text) => (this.#rate.textContent = text),
      });
    } else {
      liveStudios.delete(this);
      this.#camera.stop();
    }
    setPressed(this.#switch, isOn);
    this.#hint.hidden = isOn || Boolean(this.#result.frame);
    this.#rate.textContent = "";
    this.#message.say("");
  }

  async #toggleCamera() {
    if (this.#camera.isOn) return this.#camera.stop();
    this.#switchTo(true);
    await this.#camera.start().catch((error) => this.#message.say(error.message, "error"));
  }

  /** @param {Frame} frame @param {ImageBitmap | HTMLCanvasElement} picture */
  #show(frame, picture) {
    this.#result.show(frame, picture);
    this.#fitPanes();
    this.#hint.hidden = true;
    this.#keepButton.disabled = this.#reuseButton.disabled = false;
    this.#message.outdate();
  }

  /** @param {string} text */
  async #showFrameError(text) {
    const offer = await offerForARun();
    if (offer?.parts.length && offer.isEnabled) text = t("A model is missing. Press the button in the Sana Sprint panel.");
    const before = this.#message.text;
    this.#message.say(text, "frame error");
    if (this.#message.text !== before) offerRepair(text);
  }

  async #keep() {
    const { frame } = this.#result;
    if (!frame || frame === this.#beingKept) return;
    this.#beingKept = frame;
    const picture = asJpeg(this.#result.canvas);
    this.#message.say(t("Saving"), "progress");
    try {
      const name = await keep(this.node, frame);
      await this.#strip.add(name, frame, picture);
      this.#message.say(t("Saved {name}", { name }));
    } catch (error) {
      this.#message.say(t("The picture was not saved: {cause}", { cause: /** @type {Error} */ (error).message }), "error");
    }
    this.#beingKept = undefined;
    if (this.#result.frame !== frame) this.#message.outdate();
  }
}
