// Keeps our templates legible on a small screen.
import { app } from "../../scripts/app.js";
import { element } from "./dom.js";

const READABLE_SCALE = 0.62; // below about 0.6 the canvas draws no text
const NOTE_FONT = "19px"; // which is 12 px at that scale

const noteStyle = element("style");

// The frontend zooms out until a template fits, however small that makes it. Ours start at their left edge instead.
export function keepTemplateReadable() {
  const view = app.rootGraph.extra?.sana_sprint_view;
  if (!view) return;
  delete app.rootGraph.extra.sana_sprint_view; // from now on the view is the user's
  const show = () => {
    const { ds } = app.canvas;
    if (ds.scale >= READABLE_SCALE) return;
    ds.scale = READABLE_SCALE;
    ds.offset = [...view.offset];
    app.canvas.setDirty(true, true);
  };
  show();
  requestAnimationFrame(() => requestAnimationFrame(show)); // The frontend may fit it a frame later.
}

// A note has no font size of its own. The canvas shows its widget's element, and Nodes 2.0 one that it makes itself.
export function enlargeNotes() {
  /** @type {ComfyNode[]} */
  const notes = app.rootGraph.nodes.filter((/** @type {ComfyNode} */ node) => node.properties?.sana_sprint_note);
  if (!notes.length) return noteStyle.remove();
  for (const note of notes) note.widgets?.[0].element?.classList.add("sana-note");
  const drawn = notes.map(({ id }) => `.lg-node[data-node-id="${CSS.escape(String(id))}"] .widget-markdown`);
  noteStyle.textContent = `
    .sana-note, ${drawn} { --comfy-textarea-font-size: ${NOTE_FONT} }
    :is(.sana-note, ${drawn}) :is(p, a) { color: inherit; line-height: 1.35 }`;
  document.head.append(noteStyle);
}
