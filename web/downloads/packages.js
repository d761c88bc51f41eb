// The server's packages, and the parts of them that have the files that a graph lacks.
import { fetchJson } from "../requests.js";

/**
 * @typedef {{ folder: string, name: string }} Place in ComfyUI's models folder
 * @typedef {Place & { url: string | null, bytes: number | null }} File with no `url` if the pack holds it
 * @typedef {{ name: string, arguments: string, licences: string[], files: File[] }} Package
 *
 * @typedef {object} Offer
 * @property {Package[]} parts packages, each with only the files of the folders that are needed
 * @property {Place[]} lacking what no package has
 * @property {boolean} isEnabled
 * @property {boolean} [isRepair]
 */

/** @returns {Promise<{ enabled: boolean, packages: Package[] }>} */
export const listPackages = () => fetchJson("/sana_sprint/packages");

/** The workflow's author may have kept the file in a subfolder. @param {Package} whole @param {Place} wanted */
export function fileFor(whole, wanted) {
  const path = `/${wanted.name}`.replaceAll("\\", "/").toLowerCase();
  return whole.files.find(({ folder, name }) => folder === wanted.folder && path.endsWith(`/${name}`));
}

/** A model's shards and its tokenizer share its folder. @param {Package} whole @param {string[]} folders */
export function partOf(whole, folders) {
  return { ...whole, files: whole.files.filter(({ folder }) => folders.includes(folder)) };
}

/** Some files are in two packages, so the one that has most comes first. @param {Package[]} packages @param {Place[]} wanted */
export function partsFor(packages, wanted) {
  const parts = [];
  let lacking = wanted;
  for (;;) {
    const served = packages.map((whole) => lacking.filter((place) => fileFor(whole, place)));
    const most = served.reduce((best, each) => (each.length > best.length ? each : best), []);
    if (!most.length) return { parts, lacking };
    parts.push(partOf(packages[served.indexOf(most)], most.map(({ folder }) => folder)));
    lacking = lacking.filter((place) => !most.includes(place));
  }
}
