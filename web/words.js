// The page's own texts in the user's language. The English text is the key.
import { app } from "../../scripts/app.js";
import { CHINESE } from "./words_zh.js";

/** @param {string} english @param {Record<string, unknown>} values for the names that it has in braces */
export function t(english, values = {}) {
  const isChinese = app.extensionManager.setting.get("Comfy.Locale") === "zh";
  return ((isChinese && CHINESE[english]) || english).replace(/\{(\w+)\}/g, (_, name) => String(values[name]));
}
