// Frames a second, as the Live node shows them.

const WINDOW_MS = 1000;

export class FrameRate {
  /** @type {number[]} */ #arrivals = [];

  /**
   * Count a frame, and describe the rate. A lone frame goes by how long it took.
   * @param {number} sentAt
   * @param {number} now
   */
  count(sentAt, now) {
    const earlier = this.#arrivals.filter((time) => now - time < WINDOW_MS);
    this.#arrivals = [...earlier, now];
    const rate = 1000 / (earlier.length ? (now - earlier[0]) / earlier.length : now - sentAt);
    return `${rate.toFixed(rate < 1 ? 2 : rate < 10 ? 1 : 0)} fps · ${Math.round(now - sentAt)} ms`;
  }
}
