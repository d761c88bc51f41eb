// The pictures that were last kept in this browser. Each brings back the Live node's settings and its sketch.
import { element } from "../dom.js";
import { isFed, setValue } from "../widgets.js";
import { t } from "../words.js";
import { thumbnail } from "./buttons.js";
import { EMPTY, findSketch } from "./sketches.js";
import { Store } from "./storage.js";

const kept = new Store({ database: "sana_sprint_kept", store: "kept", time: "keptAt", most: 24 });

export class KeptStrip {
  root = element("div", { className: "sana-live-kept", role: "group", ariaLabel: t("Kept pictures") });
  #node;
  #onSketch;

  /** @param {ComfyNode} node @param {(sketch: import("./sketches.js").Sketch) => void} onSketch */
  constructor(node, onSketch) {
    this.#node = node;
    this.#onSketch = onSketch;
    this.refresh();
  }

  /** @param {string} name the file's @param {import("./session.js").Frame} frame @param {string} picture a small data URL */
  async add(name, { values, sketch }, picture) {
    const record = { name, picture, values: { ...values, sketch: sketch.name }, keptAt: Date.now() };
    await kept.put(record).catch(() => {}); // The file is saved all the same.
    await this.refresh();
  }

  async refresh() {
    const records = await kept.newestFirst().catch(() => []);
    this.root.replaceChildren(
      ...records.map(({ name, picture, values }) => thumbnail(`${name}\n${values.prompt}`, picture, () => this.#restore(values))),
    );
  }

  /** @param {Record<string, unknown>} values */
  async #restore({ sketch: name, ...values }) {
    const sketch = name ? await findSketch(String(name)) : EMPTY;
    for (const widget of this.#node.widgets ?? []) {
      if (widget.name in values && !isFed(this.#node, widget.name)) setValue(widget, values[widget.name]);
    }
    this.#onSketch(sketch);
  }
}
