// The panel that offers the files that a workflow lacks, and follows their download.
import { element } from "../dom.js";
import { withoutFolders } from "../messages.js";
import { t } from "../words.js";
import { listPackages, partOf } from "./packages.js";
import { ask, transfer } from "./transfer.js";
import { activity, buttonLabel, commands, fileList, origins, paragraph, stillLacking } from "./wording.js";

/** @typedef {import("./packages.js").Offer} Offer */

/** The second half of a double click would land on the button that replaces this one. @param {string} label @param {() => unknown} act */
export function button(label, act, className = "") {
  const onclick = (/** @type {MouseEvent} */ { detail: clicks }) => clicks > 1 || act();
  return element("button", { type: "button", className, onclick }, label);
}

export class DownloadPanel {
  #root = element("section", { className: "sana-panel sana-downloads" });
  #isBusy = false;
  #listener;

  /** @param {{ onDone(): Promise<Offer>, onDismissed(): void }} listener `onDone` refreshes the page, and says what the graph lacks now */
  constructor(listener) {
    this.#listener = listener;
  }

  close() {
    if (!this.#isBusy) this.#root.remove();
  }

  /** @param {Offer} offer @param {Node[]} [opening] what stands above the list of files */
  offer(offer, opening) {
    if (this.#isBusy) return;
    const need = offer.isRepair ? t("A model is damaged or incomplete. It needs:") : t("This workflow needs:");
    const terms = offer.isEnabled ? origins(offer) : commands(offer);
    this.#show(
      [...(opening ?? [paragraph(need)]), fileList(offer), ...stillLacking(offer.lacking), ...terms],
      [this.#closeButton(), offer.isEnabled ? button(buttonLabel(offer), () => this.#download(offer), "sana-primary") : ""],
    );
  }

  // A download goes on in the server while the page is reloaded.
  async rejoin() {
    const status = await ask("GET");
    if (status?.state !== "running") return;
    const { packages } = await listPackages();
    const parts = packages.filter(({ name }) => name === status.package).map((whole) => partOf(whole, status.folders ?? []));
    this.#download({ parts, lacking: [], isEnabled: true });
  }

  /** @param {Offer} offer */
  async #download(offer) {
    const [line, bar] = [paragraph(t("Starting")), element("progress")];
    const cancel = button(t("Cancel"), () => {
      cancel.disabled = true;
      line.textContent = t("Stopping");
    });
    this.#isBusy = true;
    this.#show([line, bar], [cancel]);
    const { state, text, notices = [] } = await transfer(offer.parts, () => cancel.disabled, (status) => {
      if (!cancel.disabled) line.textContent = activity(status);
      if (status.total) Object.assign(bar, { max: status.total, value: status.done });
    });
    const left = state === "done" ? await this.#listener.onDone().catch(() => ({ ...offer, parts: [] })) : undefined;
    this.#isBusy = false;
    if (left) return this.#finish(left, notices);
    if (state !== "failed") return this.offer(offer, [paragraph(t("The download was stopped. Files that were complete are kept."))]);
    this.offer(offer, [
      element("p", { role: "alert" }, t("The download failed: {cause}", { cause: text })),
      paragraph(t("Try again, or save these in the models folder, with these names:")),
    ]);
  }

  /** @param {Offer} left @param {string[]} notices */
  #finish(left, notices) {
    if (left.parts.length) return this.offer(left);
    const outcome = left.lacking.length ? t("The download is complete.") : t("The files are in place. Press Run.");
    const remarks = notices.map((notice) => paragraph(withoutFolders(notice)));
    this.#show([paragraph(outcome), ...stillLacking(left.lacking), ...remarks], [this.#closeButton()]);
  }

  #closeButton() {
    return button(t("Close"), () => {
      this.close();
      this.#listener.onDismissed();
    });
  }

  /** @param {Node[]} content @param {(Node | string)[]} buttons */
  #show(content, buttons) {
    const heading = element("strong", {}, "Sana Sprint");
    this.#root.ariaLabel = t("Sana Sprint downloads");
    this.#root.replaceChildren(heading, element("div", {}, ...content), element("footer", {}, ...buttons));
    document.body.append(this.#root);
  }
}
