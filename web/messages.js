// Our notices and errors, as toasts. The frontend keeps an error's text two clicks away.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const LIFE_MS = 20000;
const OUR_ERRORS = /sana_core\.|\.Sana\w*Error$/;
// An absolute path, up to the name of a model's file.
const FOLDERS_OF_A_FILE =
  /(?<=^|[\s(])(?:[A-Za-z]:)?[\\/](?:[^\\/:;]*[\\/])*?(?=[^\\/:;]+?\.(?:gguf|safetensors|sft|pth|pt|ckpt|bin|json|model)(?![\w\\/]))/gi;

/** @param {string} text */
export function withoutFolders(text) {
  return text.replace(FOLDERS_OF_A_FILE, "");
}

/** @param {"info" | "warn" | "error"} severity @param {string} text */
export function toast(severity, text) {
  const detail = withoutFolders(text);
  app.extensionManager.toast.add({ severity, summary: "Sana Sprint", detail, life: LIFE_MS });
}

// What a node of this workflow said about doing nothing, for when its result comes from the cache.
export const idleNodes = new Map();

export function showNotices() {
  const shown = new Set();
  api.addEventListener("sana_sprint.notice", ({ detail: { text, every_time: everyTime, node } }) => {
    if (everyTime || !shown.has(text)) toast("warn", text);
    shown.add(text);
    if (everyTime && node) idleNodes.set(node, text);
  });
  api.addEventListener("executing", ({ detail: node }) => idleNodes.delete(node));
  api.addEventListener("execution_cached", ({ detail: { nodes } }) => {
    for (const node of nodes) if (idleNodes.has(node)) toast("warn", idleNodes.get(node));
  });
}

/** @param {(text: string) => void} onError */
export function showErrors(onError) {
  api.addEventListener("execution_error", ({ detail: { exception_type: type, exception_message: text } }) => {
    if (!OUR_ERRORS.test(type)) return;
    toast("error", text.trim());
    onError(text);
  });
}
