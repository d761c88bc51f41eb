// The last state of each recent painting. A workflow names only one, and two browser tabs overwrite each other's workflow.
import { element } from "../dom.js";
import { t } from "../words.js";
import { button, setPressed, thumbnail } from "./buttons.js";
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
    if (sketch.dataUrl) works.put({ name: work, sketch, changedAt: Date.now() }).catch(() => {});
    this.#close();
  }

  async #open() {
    const records = await works.newestFirst().catch(() => []);
    const distinct = new Map(records.map((record) => [record.sketch.name, record]));
    distinct.delete(this.#pad.sketch.name);
    const choices = [...distinct.values()].map(({ sketch, changedAt }) =>
      thumbnail(new Date(changedAt).toLocaleString(), sketch.dataUrl, () => this.#pad.bringBack(sketch)),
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
