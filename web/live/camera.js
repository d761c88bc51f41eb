// The webcam, in the pad's place. It films only while the pad can be seen, and its last picture stays there.
import { app } from "../../../scripts/app.js";
import { element } from "../dom.js";
import { t } from "../words.js";

const SIGHT_CHECK_MS = 200;
const SHARES = [0.1, 0.5, 0.9];

/** The page hides a node in many ways, of which none raises an event. @param {HTMLElement} pad */
function isInSight(pad) {
  const { left, top, width, height } = pad.getBoundingClientRect();
  const onTop = SHARES.flatMap((x) => SHARES.map((y) => document.elementFromPoint(left + x * width, top + y * height)));
  // While the graph is dragged, the pointer goes through the pad to the canvas.
  const isUncovered = onTop.some((each) => pad.contains(each) || each === app.canvas.canvas);
  return isUncovered && !document.hidden && pad.checkVisibility({ visibilityProperty: true, opacityProperty: true });
}

/** @param {Error} error */
function adviceFor({ name, message }) {
  if (name === "NotFoundError") return t("No camera was found. Connect one, or open a picture.");
  if (name === "NotAllowedError") return t("The camera is blocked. Allow it in the browser.");
  return t("The camera did not start ({cause}). Another program may be using it.", { cause: message });
}

export class Camera {
  #pad;
  #onSwitched;
  #video = element("video", { muted: true, playsInline: true });
  /** @type {MediaStream | undefined} */ #stream;
  /** @type {number | undefined} */ #sightCheck; // Each start has its own.
  #capturedTime = -1;

  /** @param {import("./pad.js").Pad} pad @param {() => void} onSwitched */
  constructor(pad, onSwitched) {
    this.#pad = pad;
    this.#onSwitched = onSwitched;
  }

  get isOn() {
    return this.#sightCheck !== undefined;
  }

  async start() {
    if (!navigator.mediaDevices) throw new Error(t("Browsers give a page the camera only on localhost or over https."));
    const check = (this.#sightCheck = setInterval(() => isInSight(this.#pad.root) || this.stop(), SIGHT_CHECK_MS));
    this.#onSwitched();
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: true });
      // The browser may have been asking for leave while the node was switched off.
      if (this.#sightCheck !== check) return stream.getTracks().forEach((track) => track.stop());
      this.#stream = this.#video.srcObject = stream;
      stream.getVideoTracks()[0].onended = () => this.stop();
      this.#pad.beginAnother();
      await this.#video.play();
    } catch (error) {
      if (this.#sightCheck !== check) return;
      this.stop();
      throw new Error(adviceFor(/** @type {Error} */ (error)));
    }
  }

  stop() {
    if (!this.isOn) return;
    clearInterval(this.#sightCheck);
    this.#stream?.getTracks().forEach((track) => track.stop());
    this.#stream = this.#sightCheck = undefined;
    this.#video.srcObject = null;
    this.#pad.commit();
    this.#onSwitched();
  }

  /** Put its picture on the pad, if it has a new one. */
  capture() {
    const video = this.#video;
    if (!this.#stream || !video.videoWidth || video.currentTime === this.#capturedTime) return;
    this.#capturedTime = video.currentTime;
    this.#pad.showVideo(video);
  }
}
