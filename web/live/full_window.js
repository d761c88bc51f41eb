// The Live node's panel over the whole window. The node's widgets are hidden then, so it brings fields for them.
import { element } from "../dom.js";
import { isFed, setValue, widgetOf } from "../widgets.js";

const FIELDS = {
  prompt: { label: "Prompt" },
  negative_prompt: { label: "Negative prompt" },
  strength: { label: "Strength", slider: { min: 0, max: 1, step: 0.01 } },
  guidance: { label: "Guidance", slider: { min: 0, max: 10, step: 0.1 } },
  steps: { label: "Steps", slider: { min: 1, max: 4, step: 1 } },
};

/** @param {ComfyNode} node @param {string} name @param {{ label: string, slider?: object }} field */
function fieldFor(node, name, { label, slider }) {
  const widget = widgetOf(node, name);
  const input = slider ? element("input", { type: "range", ...slider }) : element("textarea", { rows: 2 });
  const shown = element("span", {}, slider ? String(widget.value) : "");
  input.value = widget.value;
  input.ariaLabel = label;
  input.disabled = isFed(node, name);
  input.oninput = () => {
    setValue(widget, slider ? Number(input.value) : input.value);
    if (slider) shown.textContent = input.value;
  };
  return element("label", {}, element("span", {}, label, shown), input);
}

export class FullWindow {
  #node;
  #panel;
  /** @type {(() => void) | undefined} */ #putBack;

  /** @param {ComfyNode} node @param {HTMLElement} panel */
  constructor(node, panel) {
    this.#node = node;
    this.#panel = panel;
  }

  get isOpen() {
    return this.#putBack !== undefined;
  }

  toggle() {
    if (this.isOpen) return this.close();
    const home = this.#panel.parentElement;
    const fields = Object.entries(FIELDS).map(([name, field]) => fieldFor(this.#node, name, field));
    const form = element("div", { className: "sana-live-fields" }, ...fields);
    const dialog = element("dialog", { className: "sana-live-window", ariaLabel: "Sana Sprint Live" }, form, this.#panel);
    dialog.onclose = () => this.close();
    // The page's shortcuts would act on the graph behind, and it would take Escape for itself.
    dialog.onkeydown = (event) => event.stopPropagation();
    this.#putBack = () => {
      home?.append(this.#panel);
      dialog.remove();
    };
    document.body.append(dialog);
    dialog.showModal();
  }

  close() {
    this.#putBack?.();
    this.#putBack = undefined;
  }
}
