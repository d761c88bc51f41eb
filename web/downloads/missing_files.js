// Decides when the download panel shows, and what it offers.
import { app } from "../../../scripts/app.js";
import { toast, withoutFolders } from "../messages.js";
import { t } from "../words.js";
import { activeWorkflow } from "../workflow_tabs.js";
import { areListsStale, chosenFiles, missingFiles } from "./loaders.js";
import { fileFor, listPackages, partsFor } from "./packages.js";
import { DownloadPanel } from "./panel.js";

const CURED_BY_A_DOWNLOAD = /download|tokenizer|the shard/;

/** @type {WeakSet<object>} These workflows get no offer until they are run. */
const dismissed = new WeakSet();
/** @type {Set<object>} These were open during a download, so their marks are out of date. */
let marked = new Set();
let lastChosen = "";

export const panel = new DownloadPanel({
  async onDone() {
    marked = new Set(app.extensionManager.workflow.openWorkflows);
    await refreshLists();
    return currentOffer();
  },
  onDismissed: () => dismissed.add(activeWorkflow()),
});

// The R key's command clears the page's marks of missing models. A refusal goes when its widget changes, if it is of a known type.
async function refreshLists() {
  marked.delete(activeWorkflow());
  await app.extensionManager.command.execute("Comfy.RefreshNodeDefinitions");
  const refusals = Object.values(app.extensionManager.lastNodeErrors ?? {}).flatMap(({ errors }) => errors);
  for (const each of refusals) if (each.details.includes("is not in models/")) each.type = "value_not_in_list";
  for (const { node, widget, name, isMissing } of chosenFiles()) if (!isMissing) node.onWidgetChanged?.(widget.name, name, name, widget);
  app.canvas.setDirty(true, true);
}

/** A published file that the workflow has in a subfolder may be here without one. @param {import("./packages.js").Package[]} packages */
async function chooseLocalCopies(packages) {
  const before = missingFiles();
  for (const wanted of before) {
    const { widget, values } = wanted;
    const names = packages.map((whole) => fileFor(whole, wanted)?.name);
    widget.value = names.find((name) => values.includes(name)) ?? widget.value;
  }
  if (missingFiles().length < before.length) await refreshLists();
}

async function currentOffer() {
  if (!missingFiles().length) return { parts: [], lacking: [], isEnabled: true };
  const { enabled, packages } = await listPackages();
  await chooseLocalCopies(packages);
  return { ...partsFor(packages, missingFiles()), isEnabled: enabled };
}

export async function offerMissingFiles() {
  if (marked.has(activeWorkflow())) await refreshLists();
  const offer = dismissed.has(activeWorkflow()) ? undefined : await currentOffer();
  if (offer?.parts.length) panel.offer(offer);
  else panel.close();
  return offer;
}

export function followChosenFiles() {
  const chosen = JSON.stringify(chosenFiles().map(({ name }) => name));
  if (chosen !== lastChosen) offerMissingFiles();
  lastChosen = chosen;
}

export async function offerForARun() {
  if (await areListsStale()) await refreshLists();
  if (!missingFiles().length) return;
  dismissed.delete(activeWorkflow());
  return offerMissingFiles();
}

// A loader's refusal says where to get the missing file, but the frontend keeps that text two clicks away.
export async function explainMissingFiles() {
  const offer = await offerForARun();
  if (!offer || offer.parts.length) return;
  for (const { folder, name } of offer.lacking) {
    toast("error", t("{name}: is not in models/{folder}; put it there, or choose another file", { name, folder }));
  }
}

/** Offers a published model again if the error is about one of its files. @param {string} error */
export async function offerRepair(error) {
  const text = withoutFolders(error);
  if (!CURED_BY_A_DOWNLOAD.test(text)) return;
  const { enabled, packages } = await listPackages();
  const blamed = chosenFiles().filter((chosen) => {
    const files = partsFor(packages, [chosen]).parts[0]?.files ?? [];
    const isPublished = !chosen.isMissing && files.some(({ name }) => name === chosen.name);
    return isPublished && files.some(({ name }) => text.startsWith(`${name.split("/").pop()}:`));
  });
  if (blamed.length) panel.offer({ ...partsFor(packages, blamed), isEnabled: enabled, isRepair: true });
}
