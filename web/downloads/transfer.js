// A download that the server makes, from its start to its end.
import { fetchJson } from "../requests.js";
import { t } from "../words.js";

const POLL_MS = 250;
const ANSWER_MS = 5000;
const CANCELLED = { state: "cancelled", text: "", notices: [] };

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

/**
 * The server joins a request to the same download if that is running. It goes on without a request that is lost, so that is sent again.
 * @param {import("./packages.js").Package[]} parts @param {() => boolean} isCancelled @param {(status: Status) => void} onStatus
 */
export async function transfer(parts, isCancelled, onStatus) {
  const notices = [];
  for (const { name, files } of parts) {
    if (isCancelled()) return CANCELLED;
    const wish = { package: name, folders: files.map(({ folder }) => folder) };
    /** @type {Status | undefined} */ let status;
    for (let hasStarted = false; ; hasStarted ||= Boolean(status)) {
      status = await (isCancelled() ? ask("DELETE") : hasStarted ? ask("GET") : ask("POST", wish));
      if (!status && isCancelled() && !hasStarted) return CANCELLED;
      if (status && status.state !== "running") break;
      onStatus(status ?? { state: "running", text: t("Waiting for the server") });
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    if (status.state !== "done") return status;
    notices.push(...(status.notices ?? []));
  }
  return { state: "done", text: "", notices };
}
