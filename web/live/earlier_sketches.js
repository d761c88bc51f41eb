// The last state of each recent painting. A workflow names only one, and two browser tabs overwrite each other's workflow.
import { element } from "../dom.js";
import { t } from "../words.js";
import { button, setPressed, thumbnail } from "./buttons.js";
import { newSketch } from "./sketches.js";
import { Store } from "./storage.js";

const works = new Store({ database: "sana_sprint_works", store: "works", time: "changedAt", most: 24 });

export class EarlierSketches {
  root = element("div", { className: "sana-live-earlier", hidden: true });
  button = button(t("Earlier sketches"), "earlier", () => (this.root.hidden ? this.#open() : this.#close()));
  #pad;

  /** @param {import("./pad.js").Pad} pad */
  constructor(pad) {
    this.#pad = pad;
    this.#close();
  }

  /** A browser that cannot store it says so for the draft. */
  notePad() {
    const { work, sketch } = this.#pad;
    if (sketch.dataUrl) works.put({ name: work, dataUrl: sketch.dataUrl, changedAt: Date.now() }).catch(() => {});
    this.#close();
  }

  async #open() {
    const records = await works.newestFirst().catch(() => []);
    const distinct = new Map(records.map((record) => [record.dataUrl, record]));
    distinct.delete(this.#pad.sketch.dataUrl);
    // It comes back under a new name, so that painting on it does not retire the draft of another workflow.
    const choices = [...distinct.values()].map(({ dataUrl, changedAt }) =>
      thumbnail(new Date(changedAt).toLocaleString(), dataUrl, () => this.#pad.bringBack(newSketch(dataUrl))),
    );
    this.root.replaceChildren(...(choices.length ? choices : [t("This browser has no earlier sketch.")]));
    this.root.hidden = false;
    setPressed(this.button, true);
  }

  #close() {
    this.root.hidden = true;
    setPressed(this.button, false);
  }
}
