// Asking ComfyUI's server for JSON.
import { api } from "../../scripts/api.js";

/** @param {string} route @param {RequestInit} [options] @param {object} [body] */
export async function fetchJson(route, options, body) {
  const headers = { "Content-Type": "application/json" };
  return (await api.fetchApi(route, { headers, body: JSON.stringify(body), ...options })).json();
}
