// The Live node's buttons. The icons are our own, as each frontend has another set.
import { element } from "../dom.js";

const SVG = "http://www.w3.org/2000/svg";
// Strokes in a square of 16.
const ICONS = {
  power: "M8 2v6M4.5 4.2a5.2 5.2 0 1 0 7 0",
  brush: "M2.5 13.5l.8-3.2 7.7-7.8 2.5 2.5-7.8 7.7zM9.3 4.2l2.5 2.5",
  eraser: "M5 13.5L2 10.5l8-8 4 4-7 7zM5.5 7l4 4M7 13.5h7",
  fill: "M6 2l6 6-5 5-5-5 4.5-4.5M2 8h10M13.5 11c-1.5 2-1 3 0 3s1.5-1 0-3z",
  undo: "M5.5 3l-3 3 3 3M2.5 6h7.3a3.7 3.7 0 0 1 0 7.4H6",
  redo: "M10.5 3l3 3-3 3M13.5 6H6.2a3.7 3.7 0 0 0 0 7.4H10",
  eyedropper: "M2.5 13.5l.5-2.5 6-6 2 2-6 6zM7.8 3.8l4.4 4.4M9.3 4.7l1.9-1.9a1.4 1.4 0 0 1 2 2l-1.9 1.9",
  earlier: "M2.5 8a5.5 5.5 0 1 0 1.7-4L2.5 5.7M2.5 2.7v3h3M8 5.2V8l2 1.3",
  reuse: "M6 5.5v-3H2v11h4v-3M14 8H5.5M8.5 5l-3 3 3 3",
  clear: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
  picture: "M2 3h12v10H2zM2 11l4-4 4 4 1.5-1.5L14 12M10.8 5.8h.1",
  camera: "M1.5 4h9v8h-9zM10.5 7l4-2v6l-4-2",
  dice: "M2.5 2.5h11v11h-11zM5.3 5.3h.1M8 8h.1M10.6 10.6h.1M10.6 5.3h.1M5.3 10.6h.1",
  keep: "M8 2v8M4.8 7L8 10.2 11.2 7M2.5 11v2.5h11V11",
  expand: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
};

/**
 * @param {string} label
 * @param {keyof ICONS} icon
 * @param {() => void} act
 * @param {{ hasText?: boolean, isOnce?: boolean, key?: string }} options `isOnce` makes a double click count as one
 */
export function button(label, icon, act, { hasText = false, isOnce = false, key } = {}) {
  const drawing = document.createElementNS(SVG, "svg");
  drawing.setAttribute("viewBox", "0 0 16 16");
  drawing.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[icon]);
  const onclick = (/** @type {MouseEvent} */ { detail: clicks }) => (isOnce && clicks > 1) || act();
  const title = key ? `${label} (${key})` : label;
  return element("button", { type: "button", title, ariaLabel: label, onclick }, drawing, hasText ? label : "");
}

/** @param {string} title @param {string} src @param {() => void} onclick */
export function thumbnail(title, src, onclick) {
  const picture = element("img", { src, alt: "", draggable: false });
  return element("button", { type: "button", className: "sana-live-thumbnail", title, onclick }, picture);
}

/** @param {HTMLElement} toggle @param {boolean} isPressed */
export function setPressed(toggle, isPressed) {
  toggle.ariaPressed = String(isPressed);
}
