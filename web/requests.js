// Asking ComfyUI's server for JSON.
import { api } from "../../scripts/api.js";

/** @param {string} route @param {RequestInit} [options] */
export async function fetchJson(route, options) {
  return (await api.fetchApi(route, options)).json();
}
