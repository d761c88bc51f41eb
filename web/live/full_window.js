// The Live node's panel over the whole window. The node's widgets are hidden then, so it brings fields for them.
import { element } from "../dom.js";
import { isFed, setValue, widgetOf } from "../widgets.js";
import { t } from "../words.js";
import { takeDrops } from "./given_pictures.js";

const fieldsByName = () => ({
  prompt: { label: t("Prompt") },
  negative_prompt: { label: t("Negative prompt") },
  strength: { label: t("Strength"), slider: { min: 0, max: 1, step: 0.01 } },
  guidance: { label: t("Guidance"), slider: { min: 0, max: 10, step: 0.1 } },
  steps: { label: t("Steps"), slider: { min: 1, max: 4, step: 1 } },
});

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

export function closeFullWindow() {
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog.sana-live-window"))?.close();
}

export class FullWindow {
  #node;
  #panel;
  #listener;
  #form = element("div", { className: "sana-live-fields" });
  /** @type {(() => void) | undefined} */ #putBack;

  /** @param {ComfyNode} node @param {HTMLElement} panel @param {{ onClosed(): void, onFile(file: File): void }} listener */
  constructor(node, panel, listener) {
    this.#listener = listener;
    this.#node = node;
    this.#panel = panel;
  }

  get isOpen() {
    return this.#putBack !== undefined;
  }

  toggle() {
    if (this.isOpen) return this.close();
    const home = this.#panel.parentElement;
    this.showValues();
    const dialog = element("dialog", { className: "sana-live-window", ariaLabel: "Sana Sprint Live" }, this.#form, this.#panel);
    dialog.onclose = () => this.close();
    takeDrops(dialog, this.#listener.onFile);
    // The page's shortcuts would act on the graph behind, and it would take Escape for itself.
    dialog.onkeydown = (event) => event.stopPropagation();
    this.#putBack = () => {
      home?.append(this.#panel);
      dialog.remove();
      this.#listener.onClosed();
    };
    document.body.append(dialog);
    dialog.showModal();
  }

  showValues() {
    this.#form.replaceChildren(...Object.entries(fieldsByName()).map(([name, field]) => fieldFor(this.#node, name, field)));
  }

  close() {
    this.#putBack?.();
    this.#putBack = undefined;
  }
}
