// The pad's paint bucket. It goes by what shows, so white paint and the bare pad are alike.
import { levelOnWhite } from "./pixels.js";

const TOLERANCE = 48; // in levels of 255, so that a fill crosses a JPEG's noise

/**
 * Paint the connected area that has the colour of `start`, and the soft edge around it.
 * @param {CanvasRenderingContext2D} pen
 * @param {{ x: number, y: number }} start
 * @param {string} colour as #rrggbb
 */
export function floodFill(pen, start, colour) {
  const { width, height } = pen.canvas;
  const image = pen.getImageData(0, 0, width, height);
  const { data } = image;
  const within = (/** @type {number} */ value, /** @type {number} */ side) => Math.max(0, Math.min(side - 1, Math.floor(value)));
  const first = within(start.y, height) * width + within(start.x, width);
  const old = [0, 1, 2].map((channel) => levelOnWhite(data, first, channel));
  const paint = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  const isAlike = (/** @type {number} */ pixel) =>
    old.every((level, channel) => Math.abs(levelOnWhite(data, pixel, channel) - level) < TOLERANCE);

  const seen = new Uint8Array(width * height);
  const waiting = [first];
  seen[first] = 1;
  for (let pixel = waiting.pop(); pixel !== undefined; pixel = waiting.pop()) {
    const isInside = isAlike(pixel);
    const kept = isInside ? 0 : data[pixel * 4 + 3] / 255; // an edge gets the colour behind it
    for (let channel = 0; channel < 3; channel++) {
      data[pixel * 4 + channel] = kept * data[pixel * 4 + channel] + (1 - kept) * paint[channel];
    }
    data[pixel * 4 + 3] = 255;
    if (!isInside) continue;
    const x = pixel % width;
    for (const next of [x > 0 ? pixel - 1 : -1, x < width - 1 ? pixel + 1 : -1, pixel - width, pixel + width]) {
      if (next >= 0 && next < seen.length && !seen[next]) {
        seen[next] = 1;
        waiting.push(next);
      }
    }
  }
  pen.putImageData(image, 0, 0);
}
