// Dynamic prompts, such as {red|blue} and // comments, with the choices made by the seed. So a frame does not flicker.
const COMMENT = /\/\*[\s\S]*?\*\/|\/\/.*/g;
const INNERMOST_CHOICE = /(?<!\\)\{((?:\\.|[^{}\\])*)\}/s;
const PROMPTS = ["prompt", "negative_prompt"];

/** This is FNV-1a, with its better-mixed upper bits. @param {string} text */
function hashOf(text) {
  let hash = 0x811c9dc5;
  for (const character of text) hash = Math.imul(hash ^ character.charCodeAt(0), 0x01000193);
  return hash >>> 12;
}

/** A choice depends on its own options alone, so typing elsewhere keeps it. @param {string} prompt @param {unknown} seed */
export function withChoicesMade(prompt, seed) {
  const repeats = new Map();
  let text = prompt.replace(COMMENT, "");
  while (INNERMOST_CHOICE.test(text)) {
    text = text.replace(INNERMOST_CHOICE, (_, inside) => {
      repeats.set(inside, (repeats.get(inside) ?? 0) + 1);
      const options = inside.split(/(?<!\\)\|/);
      return options[hashOf(`${seed} ${repeats.get(inside)} {${inside}}`) % options.length];
    });
  }
  return text.replace(/\\([{}|])/g, "$1");
}

/** The values of a Live node's widgets, as the server is to get them. @param {Record<string, unknown>} values */
export function asDrawn(values) {
  return { ...values, ...Object.fromEntries(PROMPTS.map((name) => [name, withChoicesMade(String(values[name]), values.seed)])) };
}
