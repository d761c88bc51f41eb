// The panel that offers a package for a missing file, and follows its download.
import { api } from "../../scripts/api.js";
import { element } from "./dom.js";

const ROUTE = "/sana_sprint/download";
const POLL_MS = 250;
const STYLE = `
  position: fixed; right: 16px; bottom: 72px; z-index: 100000; box-sizing: border-box; width: min(460px, 90vw);
  max-height: 70vh; overflow: auto; padding: 16px; border: 1px solid var(--border-color, #666); border-radius: 8px;
  background: var(--comfy-menu-bg, #222); color: var(--fg-color, #fff); font: 14px/1.4 sans-serif;
  overflow-wrap: anywhere; pointer-events: auto;`;
const BUTTON_STYLE = "margin: 12px 8px 0 0; padding: 6px 14px; font: inherit; cursor: pointer;";

/**
 * @typedef {{ name: string, arguments: string, licences: string[], files: string[] } & Origin} Offer
 * @typedef {{ bytes: number | null, bundled: boolean, site: string }} Origin
 * @typedef {{ state: string, text: string, done?: number, total?: number, notices?: string[] }} Status
 */

/** @param {...(Node | string)} children */
function paragraph(...children) {
  return element("p", { style: "margin: 8px 0 0" }, ...children);
}

/** @param {string} label @param {() => unknown} onclick */
function button(label, onclick) {
  return element("button", { type: "button", style: BUTTON_STYLE, onclick }, label);
}

/** @param {string} text */
function withLinks(text) {
  const link = (/** @type {string} */ href) =>
    element("a", { href, target: "_blank", rel: "noopener", style: "color: inherit" }, href);
  return text.split(/(https:\/\/[^\s);]+)/).map((piece, index) => (index % 2 ? link(piece) : piece));
}

/** @param {number} bytes */
function formatBytes(bytes) {
  return bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

/** @param {string} method @param {object} [body] @returns {Promise<Status>} */
async function ask(method, body) {
  const headers = { "Content-Type": "application/json" };
  const reply = await api.fetchApi(ROUTE, { method, headers, body: body && JSON.stringify(body) });
  const status = await reply.json();
  if (!reply.ok) throw new Error(status.error);
  return status;
}

export class DownloadPanel {
  #root = element("section", { style: STYLE, ariaLabel: "Sana Sprint downloads" });
  #isBusy = false;

  /** @param {() => Promise<boolean>} onDone refreshes the loaders' lists, and says whether it has put up another offer */
  constructor(onDone) {
    this.onDone = onDone;
  }

  close() {
    if (!this.#isBusy) this.#root.remove();
  }

  /** @param {Offer} offered @param {string[]} missingNames @param {boolean} isEnabled */
  offer(offered, missingNames, isEnabled, trouble = "") {
    if (this.#isBusy) return;
    const size = offered.bytes === null ? "size not known yet" : formatBytes(offered.bytes);
    const label = `${offered.bundled ? "Install" : "Download"} ${offered.name} (${size})`;
    const command = `python -m sana_core download ${offered.arguments}`;
    const again = (/** @type {string} */ text) => this.offer(offered, missingNames, isEnabled, text);
    this.#show(
      paragraph(`This workflow needs ${missingNames.join(", ")}.`),
      paragraph(offered.bundled ? "They come with the pack. Licences:" : `They come from ${offered.site}. Licences:`),
      element("ul", { style: "margin: 4px 0; padding-left: 20px; list-style: disc" },
        ...offered.licences.map((licence) => element("li", {}, ...withLinks(licence))),
      ),
      trouble && paragraph(...withLinks(trouble)),
      isEnabled
        ? button(label, () => this.#follow(ask("POST", { package: offered.name }), again))
        : paragraph(`Downloads are turned off on this server. Its owner can run: ${command}`),
      button("Close", () => this.close()),
    );
  }

  // A download goes on in the server while the page is reloaded.
  async rejoin() {
    const status = await ask("GET");
    if (status.state === "running") this.#follow(status, (text) => this.#finish([text]));
  }

  /** @param {Status | Promise<Status>} started @param {(text: string) => void} onStopped */
  async #follow(started, onStopped) {
    const bar = element("progress", { style: "display: block; width: 100%; margin-top: 8px" });
    const activity = paragraph("Starting");
    this.#isBusy = true;
    this.#show(activity, bar, button("Cancel", () => ask("DELETE")));
    /** @type {Status} */
    let status;
    try {
      status = await started;
      while (status.state === "running") {
        const amount = status.total ? `: ${formatBytes(status.done ?? 0)} of ${formatBytes(status.total)}` : "";
        activity.textContent = (status.text || "Starting") + amount;
        if (status.total) Object.assign(bar, { max: status.total, value: status.done });
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        status = await ask("GET");
      }
    } catch (error) {
      status = { state: "failed", text: /** @type {Error} */ (error).message };
    }
    this.#isBusy = false;
    if (status.state === "done") {
      if (!(await this.onDone())) this.#finish(["The files are in place. Press Run.", ...(status.notices ?? [])]);
    } else {
      onStopped(status.text || "The download was stopped. It will go on from where it was.");
    }
  }

  /** @param {string[]} lines */
  #finish(lines) {
    this.#show(...lines.map((line) => paragraph(line)), button("Close", () => this.close()));
  }

  /** @param {...(Node | string)} children */
  #show(...children) {
    this.#root.replaceChildren(element("strong", {}, "Sana Sprint"), ...children);
    document.body.append(this.#root);
  }
}
