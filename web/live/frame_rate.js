// Frames a second, as the Live node shows them.

const WINDOW_MS = 1000;

/** Returns a function that counts a frame and describes the rate. */
export function frameRate() {
  /** @type {{ begunAt: number, arrivedAt: number }[]} */ let frames = [];
  return (/** @type {number} */ sentAt) => {
    const now = performance.now();
    // The wait for the first frame counts too, as several can arrive together.
    const begunAt = Math.max(sentAt, frames.at(-1)?.arrivedAt ?? 0);
    frames = [...frames.filter(({ arrivedAt }) => now - arrivedAt < WINDOW_MS), { begunAt, arrivedAt: now }];
    const rate = (1000 * frames.length) / (now - frames[0].begunAt);
    return `${rate.toFixed(rate < 1 ? 2 : rate < 10 ? 1 : 0)} fps · ${Math.round(now - sentAt)} ms`;
  };
}
