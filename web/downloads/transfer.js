// A download that the server makes, from its start to its end.
import { fetchJson } from "../requests.js";
import { t } from "../words.js";

const POLL_MS = 250;
const ANSWER_MS = 5000;

/**
 * @typedef {object} Status
 * @property {"idle" | "running" | "done" | "cancelled" | "failed"} state
 * @property {string} text
 * @property {string} [package]
 * @property {string[]} [folders]
 * @property {number} [done]
 * @property {number} [total]
 * @property {string[]} [notices]
 */

/** @param {string} method @param {object} [body] @returns {Promise<Status | undefined>} nothing, if no answer came */
export async function ask(method, body) {
  try {
    const status = await fetchJson("/sana_sprint/download", { method, signal: AbortSignal.timeout(ANSWER_MS) }, body);
    return status.error ? { state: "failed", text: status.error } : status;
  } catch {
    return undefined;
  }
}

export class Transfer {
  isCancelled = false;
  #onStatus;

  /** @param {(status: Status) => void} onStatus */
  constructor(onStatus) {
    this.#onStatus = onStatus;
  }

  /** The server joins a request to the same download if that is running. @param {import("./packages.js").Package[]} parts */
  async fetch(parts) {
    const notices = [];
    for (const { name, files } of parts) {
      if (this.isCancelled) return { state: "cancelled", text: "" };
      const status = await this.#follow({ package: name, folders: files.map(({ folder }) => folder) });
      if (status.state !== "done") return status;
      notices.push(...(status.notices ?? []));
    }
    return { state: "done", text: "", notices };
  }

  /** A request that is lost is sent again, as the server goes on without it. @param {object} wish */
  async #follow(wish) {
    let hasStarted = false;
    for (;;) {
      /** @type {Status | undefined} */
      const status = await (this.isCancelled ? ask("DELETE") : hasStarted ? ask("GET") : ask("POST", wish));
      if (!status && this.isCancelled && !hasStarted) return { state: "cancelled", text: "", notices: [] };
      if (status && status.state !== "running") return status;
      hasStarted ||= Boolean(status);
      this.#onStatus(status ?? { state: "running", text: t("Waiting for the server") });
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }
}
