// Stores in the browser's IndexedDB, which all its tabs at this address share.

/** @template Result @param {IDBRequest<Result>} request @returns {Promise<Result>} */
function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Records with a `name`. It has a database of its own, as a tab that is open would hold up a new version of a shared one. */
export class Store {
  #place;
  /** @type {Promise<IDBDatabase> | undefined} */ #opened;

  /** @param {{ database: string, store: string, time: string, most: number }} place keeps the `most` newest that have a `time` */
  constructor(place) {
    this.#place = place;
  }

  /** @param {string} name */
  async get(name) {
    return settled((await this.#records()).get(name));
  }

  async newestFirst() {
    return (await settled((await this.#records()).index(this.#place.time).getAll())).reverse();
  }

  /** @param {...object} added */
  async put(...added) {
    const records = await this.#records();
    for (const each of added) records.put(each);
    const oldestFirst = await settled(records.index(this.#place.time).getAllKeys());
    for (const name of oldestFirst.slice(0, -this.#place.most)) records.delete(name);
    await new Promise((resolve, reject) => {
      records.transaction.oncomplete = resolve;
      records.transaction.onabort = () => reject(records.transaction.error);
    });
  }

  async #records() {
    const { database, store, time } = this.#place;
    if (!this.#opened) {
      const opening = indexedDB.open(database, 1);
      opening.onupgradeneeded = () => opening.result.createObjectStore(store, { keyPath: "name" }).createIndex(time, time);
      this.#opened = settled(opening);
    }
    return (await this.#opened).transaction(store, "readwrite").objectStore(store);
  }
}
