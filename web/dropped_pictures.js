// A picture's workflow has its batch's first seed, and its prompt before {red|blue} was chosen. Its record has its own.
import { element } from "./dom.js";
import { button } from "./downloads/panel.js";
import { allNodes, isFed, setValues, valuesOf } from "./widgets.js";
import { t } from "./words.js";

const RECORD = /sana_sprint[\0:](\{".*?"defaults": \[[^\]]*\]\})/; // in a PNG's text chunk, or in EXIF
const PROMPTS = { positive: "prompt", target: "prompt", negative: "negative_prompt", source: "source_prompt" };
const MAX_BATCH = 4096;
export const offer = element("section", { className: "sana-panel sana-redraw-offer" });

/** @param {File} file */
export async function offerItsSettings(file) {
  const record = JSON.parse(RECORD.exec(await file.text())?.[1] ?? "{}");
  const placeIn = (/** @type {ComfyNode} */ node) => record.seed - valuesOf(node).seed;
  const samplers = allNodes().filter(({ type }) => /^SanaSprint(Sampler|Edit|Redraw)$/.test(type));
  /** @type {any} */
  const [sampler] = samplers.filter((node) => placeIn(node) >= 0 && placeIn(node) < MAX_BATCH).sort((a, b) => placeIn(a) - placeIn(b));
  if (!sampler) return;
  const wanted = [[sampler, "seed", record.seed], [sampler, "variation_seed", record.variation_seed]];
  for (const [input, key] of Object.entries(PROMPTS)) {
    const slot = sampler.findInputSlot(input);
    wanted.push([slot >= 0 && sampler.getInputNode(slot), "text", record[key]?.replace(/[{}]/g, "\\$&")]);
  }
  const changes = wanted.filter(([node, name, value]) => node && !isFed(node, name) && ![undefined, valuesOf(node)[name] ?? value].includes(value));
  if (!changes.length) return;
  const take = () => {
    for (const [node, name, value] of changes) setValues(node, { [name]: value, control_after_generate: "fixed" });
    offer.remove();
  };
  const buttons = [button(t("Close"), () => offer.remove()), button(t("Use them"), take, "sana-primary")];
  offer.replaceChildren(t("This picture has another seed or other words than its workflow."), element("footer", {}, ...buttons));
  document.body.append(offer);
}
