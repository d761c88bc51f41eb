// Decides when the download panel shows, and what it offers.
import { app } from "../../../scripts/app.js";
import { toast, withoutFolders } from "../messages.js";
import { t } from "../words.js";
import { activeWorkflow } from "../workflow_tabs.js";
import { chosenFiles, missingFiles } from "./loaders.js";
import { fileFor, listPackages, partsFor } from "./packages.js";
import { DownloadPanel } from "./panel.js";

const CURED_BY_A_DOWNLOAD = /download|tokenizer|the shard/;

/** @typedef {import("./packages.js").Package} Package */

/** @type {WeakSet<object>} These workflows get no offer until they are run. */
const dismissed = new WeakSet();

export const panel = new DownloadPanel({
  async onDone() {
    await refreshLists();
    const left = await currentOffer();
    // Opening the workflow again clears the marks of a Run that was refused. New frontends keep them until the next Run.
    if (app.extensionManager.lastNodeErrors && !missingFiles().length) {
      await app.loadGraphData(app.rootGraph.serialize(), true, false, activeWorkflow());
      await new Promise((resolve) => setTimeout(resolve)); // An opened workflow closes the panel, unless it is busy.
    }
    return left;
  },
  onDismissed: () => dismissed.add(activeWorkflow()),
});

// This is the R key's command, which also clears the page's own marks of missing models.
const refreshLists = () => app.extensionManager.command.execute("Comfy.RefreshNodeDefinitions");

/** A published file that the workflow has in a subfolder may be here without one. @param {Package[]} packages */
async function chooseLocalCopies(packages) {
  const before = missingFiles();
  for (const wanted of before) {
    const { widget } = wanted;
    const names = packages.map((whole) => fileFor(whole, wanted)?.name);
    widget.value = names.find((name) => widget.options.values.includes(name)) ?? widget.value;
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
  const offer = dismissed.has(activeWorkflow()) ? undefined : await currentOffer();
  if (offer?.parts.length) panel.offer(offer);
  else panel.close();
}

// A loader's refusal says where to get the missing file, but the frontend keeps that text two clicks away.
export async function explainMissingFiles() {
  if (!missingFiles().length) return;
  await refreshLists(); // The file may have come since the lists were read.
  dismissed.delete(activeWorkflow());
  const offer = await currentOffer();
  if (offer.parts.length) return panel.offer(offer);
  panel.close();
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
