// Frames a second, as the Live node shows them.

const WINDOW_MS = 1000;

export class FrameRate {
  /** @type {{ begunAt: number, arrivedAt: number }[]} */ #frames = [];

  /**
   * Count a frame, and describe the rate. The wait for the first frame counts too, as several can arrive together.
   * @param {number} sentAt
   * @param {number} now
   */
  count(sentAt, now) {
    const begunAt = Math.max(sentAt, this.#frames.at(-1)?.arrivedAt ?? 0);
    this.#frames = [...this.#frames.filter(({ arrivedAt }) => now - arrivedAt < WINDOW_MS), { begunAt, arrivedAt: now }];
    const rate = (1000 * this.#frames.length) / (now - this.#frames[0].begunAt);
    return `${rate.toFixed(rate < 1 ? 2 : rate < 10 ? 1 : 0)} fps · ${Math.round(now - sentAt)} ms`;
  }
}
