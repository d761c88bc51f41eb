// The Live node's message. A newer picture takes it away, once there has been time to read it.
import { element } from "../dom.js";
import { withoutFolders } from "../messages.js";

const READING_MS = { remark: 2000, error: 5000, "frame error": 0, progress: Infinity };

export class MessageLine {
  root = element("span", { className: "sana-live-message", role: "status" });
  #readAt = 0;
  /** @type {number | undefined} */ #removal;

  get text() {
    return this.root.textContent;
  }

  /** @param {string} text @param {keyof READING_MS} kind */
  say(text, kind = "remark") {
    clearTimeout(this.#removal);
    const shown = withoutFolders(text);
    this.#readAt = performance.now() + READING_MS[kind];
    if (this.text !== shown) this.root.textContent = shown;
    this.root.classList.toggle("sana-live-error", kind.endsWith("error"));
  }

  outdate() {
    if (!this.text || this.#readAt === Infinity) return;
    clearTimeout(this.#removal);
    this.#removal = setTimeout(() => this.say(""), this.#readAt - performance.now());
  }
}
