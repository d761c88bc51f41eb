// The websocket of live frames. It comes back by itself when the server does.
import { api } from "../../../scripts/api.js";
import { t } from "../words.js";

const RETRY_MS = 1000;
const TOO_LARGE = 1009;

/**
 * @typedef {object} Listener
 * @property {() => void} onOpen
 * @property {() => void} onLost
 * @property {(id: number, file: Blob) => void} onPicture
 * @property {(message: { id?: number, error?: string, notice?: string }) => void} onMessage
 */

export class Connection {
  #listener;
  #socket;
  /** @type {number | undefined} */ #retry;

  /** @param {Listener} listener */
  constructor(listener) {
    this.#listener = listener;
    this.#socket = this.#connect();
  }

  /** On a slow line, inputs wait here, where a newer one can still replace them. */
  get isReady() {
    return this.#socket.readyState === WebSocket.OPEN && this.#socket.bufferedAmount === 0;
  }

  /** @param {object} message */
  send(message) {
    this.#socket.send(JSON.stringify(message));
  }

  close() {
    clearTimeout(this.#retry);
    const socket = this.#socket;
    socket.onmessage = socket.onclose = null;
    // Closing a socket that is still connecting puts an error in the console.
    if (socket.readyState === WebSocket.CONNECTING) socket.onopen = () => socket.close();
    else socket.close();
  }

  #connect() {
    const address = new URL(api.apiURL("/sana_sprint/live"), location.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = new WebSocket(address);
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#listener.onOpen();
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") this.#listener.onMessage(JSON.parse(data));
      else this.#listener.onPicture(new DataView(data).getUint32(0), new Blob([new Uint8Array(data, 4)]));
    };
    socket.onclose = ({ code }) => {
      this.#listener.onLost();
      if (code === TOO_LARGE) this.#listener.onMessage({ error: t("The sketch is too large to send. Clear the pad.") });
      this.#retry = setTimeout(() => (this.#socket = this.#connect()), RETRY_MS);
    };
    return socket;
  }
}
