// The steps that undo and redo go through.

const STEPS = 20;

/** @template State */
export class History {
  /** @type {State[]} */ #past = [];
  /** @type {State[]} */ #future = [];

  /** @param {State} present what a change is about to replace */
  add(present) {
    this.#past = [...this.#past, present].slice(-STEPS);
    this.#future = [];
  }

  /** Returns the state to go to, if there is one. @param {"undo" | "redo"} way @param {State} present */
  travel(way, present) {
    const [from, to] = way === "undo" ? [this.#past, this.#future] : [this.#future, this.#past];
    if (from.length) to.push(present);
    return from.pop();
  }
}
