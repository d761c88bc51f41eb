// What the Live node shows: its buttons, the pad, the result and its messages.
import { app } from "../../../scripts/app.js";
import { element } from "../dom.js";
import { withoutFolders } from "../messages.js";
import { isFed, onChange, setValue, widgetOf } from "../widgets.js";
import { button, setPressed } from "./buttons.js";
import { Camera } from "./camera.js";
import { FullWindow } from "./full_window.js";
import { keep } from "./keep.js";
import { Pad } from "./pad.js";
import { padTools } from "./pad_tools.js";
import { Session } from "./session.js";
import { MISSING, SketchValue } from "./sketch_value.js";

const READING_MS = 4000;

/** @typedef {import("./session.js").Frame} Frame */

/** @type {Set<Studio>} those that are switched on */
export const liveStudios = new Set();

export class Studio {
  #node;
  #camera;
  #fullWindow;
  /** @type {Session | undefined} */ #session;
  /** @type {Frame | undefined} */ #shown;
  #saidAt = 0;

  #result = element("canvas", { className: "sana-live-picture", width: 1, height: 1, ariaLabel: "Result" });
  #hint = element("span", { className: "sana-live-hint" }, "Switch on Live, then type or paint");
  #rate = element("span", { className: "sana-live-rate" });
  #message = element("span", { className: "sana-live-message", role: "status" });
  #switch = button("Live", "power", () => this.#setLive(!this.#session), { hasText: true });
  #cameraButton = button("Camera", "camera", () => this.#toggleCamera());
  #keepButton = button("Keep", "keep", () => this.#keep(), { hasText: true });

  /** @param {ComfyNode} node @param {() => void} onSketchChanged */
  constructor(node, onSketchChanged) {
    this.#node = node;
    this.pad = new Pad(() => {
      if (this.#message.textContent === MISSING) this.#say("");
      this.value.commit();
      onSketchChanged();
    });
    this.value = new SketchValue(this.pad, (text) => this.#say(text, { isError: true }));
    this.#camera = new Camera(this.pad, () => setPressed(this.#cameraButton, this.#camera.isOn));
    this.pad.onTouched = () => this.#camera.stop();
    this.#keepButton.disabled = true;
    this.#switch.classList.add("sana-live-switch");
    for (const toggle of [this.#switch, this.#cameraButton]) setPressed(toggle, false);

    const panel = this.#panel();
    this.root = element("div", { className: "sana-live-widget" }, panel);
    this.#fullWindow = new FullWindow(node, panel);
    this.#takeEvents(panel);
    // The node has its other widgets by now. A saved workflow gives them their values later.
    for (const name of ["width", "height"]) onChange(widgetOf(node, name), () => this.#fitPanes());
    new ResizeObserver(() => this.#fitPanes()).observe(panel);
  }

  close() {
    this.#setLive(false);
    this.#fullWindow.close();
  }

  /** A file that was missing may have come. */
  redraw() {
    this.#session?.sendAll();
  }

  #newSeed() {
    if (isFed(this.#node, "seed")) this.#say("The seed comes from outside this node. Change it there.");
    else setValue(widgetOf(this.#node, "seed"), Math.floor(Math.random() * 2 ** 32));
  }

  #panel() {
    const showError = (/** @type {Error} */ error) => this.#say(error.message, { isError: true });
    const bar = element(
      "div",
      { className: "sana-live-bar" },
      this.#switch,
      element("div", { className: "sana-live-tools" }, ...padTools(this.pad, showError), this.#cameraButton),
      this.#rate,
      button("New seed", "dice", () => this.#newSeed()),
      this.#keepButton,
      button("Fill the window", "expand", () => this.#fullWindow.toggle()),
    );
    const pane = (/** @type {Node[]} */ ...children) => element("div", { className: "sana-live-pane" }, ...children);
    const panes = [pane(this.pad.root), pane(this.#result, this.#hint, this.#message)];
    return element("div", { className: "sana-live" }, bar, element("div", { className: "sana-live-panes" }, ...panes));
  }

  /** Left alone, the page would drag the node and open a dropped picture as a workflow. @param {HTMLElement} panel */
  #takeEvents(panel) {
    panel.addEventListener("pointerdown", (event) => event.button === 0 && event.stopPropagation());
    // A button that kept the focus after a click would take Space, the key for panning, and pass Ctrl+Z to the page.
    panel.addEventListener("click", ({ detail: clicks, target }) => {
      if (clicks && target instanceof Element && target.closest("button, [type=range]")) this.pad.takeKeys();
    });
    panel.addEventListener("wheel", (event) => {
      if (!this.#fullWindow.isOpen && !panel.closest(".lg-node")) app.canvas.processMouseWheel(event);
    });
    for (const type of /** @type {const} */ (["dragover", "drop"])) {
      this.pad.root.addEventListener(type, (event) => {
        event.preventDefault();
        event.stopPropagation();
        const file = type === "drop" && event.dataTransfer?.files[0];
        if (file) this.pad.open(file).catch((error) => this.#say(error.message, { isError: true }));
      });
    }
  }

  #fitPanes() {
    const [width, height] = /** @type {const} */ (["width", "height"]).map((side) =>
      this.#shown && isFed(this.#node, side) ? this.#result[side] : widgetOf(this.#node, side).value,
    );
    const ratio = width / height;
    for (const each of [this.pad.root, this.#result]) each.style.setProperty("--ratio", String(ratio));
    this.pad.ratio = ratio;
  }

  /** @param {boolean} isOn */
  #setLive(isOn) {
    this.#session?.stop();
    this.#session = undefined;
    if (isOn) {
      liveStudios.add(this);
      this.#session = new Session(this.#node, this.#camera, () => (this.value.isBeingFound ? undefined : this.pad.sketch), {
        onFrame: (frame, picture) => this.#show(frame, picture),
        onError: (text) => this.#say(text, { isFrameError: true }),
        onStatus: (text) => (this.#rate.textContent = text),
      });
    } else {
      liveStudios.delete(this);
      this.#camera.stop();
    }
    setPressed(this.#switch, isOn);
    this.#hint.hidden = isOn || Boolean(this.#shown);
    this.#rate.textContent = "";
    this.#say("");
  }

  async #toggleCamera() {
    if (this.#camera.isOn) return this.#camera.stop();
    if (!this.#session) this.#setLive(true);
    try {
      await this.#camera.start();
    } catch (error) {
      this.#say(/** @type {Error} */ (error).message, { isError: true });
    }
  }

  /** @param {Frame} frame @param {ImageBitmap} picture */
  #show(frame, picture) {
    Object.assign(this.#result, { width: picture.width, height: picture.height });
    this.#result.getContext("2d")?.drawImage(picture, 0, 0);
    this.#shown = frame;
    this.#fitPanes();
    this.#keepButton.disabled = false;
    if (performance.now() - this.#saidAt > READING_MS) this.#say("");
  }

  async #keep() {
    if (!this.#shown) return;
    this.#say("Saving");
    try {
      this.#say(`Saved ${await keep(this.#node, this.#shown)}`);
    } catch (error) {
      this.#say(`The picture was not saved: ${/** @type {Error} */ (error).message}`, { isError: true });
    }
  }

  /** A frame's error goes with the next good frame. Other messages stay long enough to be read. @param {string} text */
  #say(text, { isError = false, isFrameError = false } = {}) {
    const shown = withoutFolders(text);
    this.#saidAt = isFrameError ? -Infinity : performance.now();
    if (this.#message.textContent !== shown) this.#message.textContent = shown;
    this.#message.classList.toggle("sana-live-error", isError || isFrameError);
  }
}
