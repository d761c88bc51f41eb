// A workflow holds only a sketch's name. Its pixels stay in this browser until Run or Keep gives them to the server.
import { api } from "../../../scripts/api.js";
import { t } from "../words.js";
import { Store } from "./storage.js";

const FOLDER = "sana_sprint";
const LEFT = "sana_sprint_sketch";
const DATA_URL = /^data:image\/([\w.+-]+);base64,/;
const FILE_NAME = /^[^:]+\.(png|jpe?g|webp)$/i;

// The page's own undo can go back to the drafts that were replaced.
const drafts = new Store({ database: "sana_sprint", store: "drafts", time: "replacedAt", most: 200 });

/** @typedef {{ name: string, dataUrl?: string }} Sketch with no `dataUrl` while its pixels have not been found */

/** @type {Sketch} */
export const EMPTY = { name: "", dataUrl: "" };

// A reload drops a write that is under way, so the next page writes the newest draft again.
let newest = EMPTY;
addEventListener("pagehide", () => sessionStorage.setItem(LEFT, JSON.stringify(newest)));
const left = sessionStorage.getItem(LEFT);
sessionStorage.removeItem(LEFT);
if (left) saveDraft(JSON.parse(left)).catch(() => {});

/** @param {string} text */
export const isInline = (text) => DATA_URL.test(text);

export function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} dataUrl @returns {Sketch} */
export function newSketch(dataUrl) {
  const suffix = { jpeg: "jpg", webp: "webp" }[DATA_URL.exec(dataUrl)?.[1] ?? ""] ?? "png";
  return { name: `${FOLDER}/${randomId()}.${suffix}`, dataUrl };
}

/**
 * Keep a draft. The one that it replaces, if any, is dropped once many more have been replaced.
 * @param {Sketch} sketch
 * @param {Sketch} [replaced]
 */
export function saveDraft(sketch, replaced) {
  newest = sketch;
  return drafts.put(...[sketch, { ...replaced, replacedAt: Date.now() }].filter(({ dataUrl }) => dataUrl));
}

/** @param {string} name */
function placeOf(name) {
  const parts = name.split("/");
  return { filename: String(parts.pop()), subfolder: parts.join("/"), type: "input" };
}

/** @param {string} name @returns {Promise<string | undefined>} */
async function fromServer(name) {
  const reply = await api.fetchApi(`/view?${new URLSearchParams(placeOf(name))}`);
  if (!reply.ok) return undefined;
  const type = `image/${name.split(".").pop()?.toLowerCase().replace("jpg", "jpeg")}`;
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([await reply.blob()], { type }));
  return new Promise((resolve) => (reader.onloadend = () => resolve(String(reader.result))));
}

/** From this browser, or else from the server's input folder. @param {string} name @returns {Promise<Sketch>} */
export async function findSketch(name) {
  if (!FILE_NAME.test(name)) return { name };
  const draft = await drafts.get(name).catch(() => undefined);
  return { name, dataUrl: draft?.dataUrl ?? (await fromServer(name).catch(() => undefined)) };
}

/** The server writes nothing if it has this file already. @param {Sketch} sketch */
export async function upload({ name, dataUrl }) {
  if (!dataUrl) return;
  const { filename, subfolder } = placeOf(name);
  const body = new FormData();
  body.append("image", await (await fetch(dataUrl)).blob(), filename);
  body.append("subfolder", subfolder);
  const reply = await api.fetchApi("/upload/image", { method: "POST", body });
  if (!reply.ok) throw new Error(t("The server did not take the sketch ({status}). Check its input folder.", { status: reply.status }));
}
