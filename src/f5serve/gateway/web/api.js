// Calls to the gateway. None waits for ever, and every failure becomes an Error whose message can be shown as it is.

import { forget, recall, remember } from "./storage.js";
import { PATIENCE, Watchdog } from "./watchdog.js";

const KEY = "api-key";
const UNREACHABLE = "The server cannot be reached. Check that it is running.";
const BROKEN = "The connection broke before the end of the answer.";
const FOREIGN = "The answer did not come from f5serve. A proxy or a sign-in page may be in the way.";

// For a proxy's refusals, which have no message of the gateway's.
const STATUSES = {
  413: "The request is too large for the server, or for a proxy in front of it.",
  502: UNREACHABLE,
  503: "The server is not ready. Try again in a moment.",
  504: "A proxy gave up waiting for the server.",
};

/** Fires "unauthorized" when the gateway asks for a key. Its `detail` is true if one was sent, and is now forgotten. */
export const events = new EventTarget();

export const hasKey = () => recall(KEY) !== null;
export const forgetKey = () => forget(KEY);

export function setKey(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error("An API key has only ASCII letters, digits and punctuation.");
  remember(KEY, key);
}

/**
 * Gives `headers`, and `body`, which yields bytes and must be read.
 * `path` is relative, so that the page also works under a proxy's prefix. `patience` and `onSlow` are the Watchdog's.
 */
export async function call(path, { method = "GET", json, form, signal, patience = PATIENCE.lookup, onSlow } = {}) {
  const key = recall(KEY);
  const headers = {};
  if (key) headers.Authorization = `Bearer ${key}`;
  if (json) headers["Content-Type"] = "application/json";
  const sent = json ? JSON.stringify(json) : multipart(form);
  const watchdog = new Watchdog(patience, onSlow);
  const ended = signal ? either(signal, watchdog.signal) : watchdog.signal;
  let response;
  try {
    response = await fetch(path, { method, headers, signal: ended, body: sent, cache: "no-store" });
  } catch {
    watchdog.end();
    throw ended.reason ?? new Error(UNREACHABLE);
  }
  const body = read(response, watchdog, ended);
  if (response.ok && !response.headers.get("Content-Type")?.startsWith("text/html")) {
    return { headers: response.headers, body };
  }
  const error = (await parse(body).catch(() => null))?.error;
  signal?.throwIfAborted();
  if (response.ok) throw new Error(FOREIGN);
  if (response.status === 401) throw unauthorized(key);
  const message = error?.message ?? STATUSES[response.status] ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { code: error?.code });
}

export const callJson = async (path, options) => parse((await call(path, options)).body);

export async function callBlob(path, options) {
  const { headers, body } = await call(path, options);
  return collect(body, headers.get("Content-Type"));
}

export const voicePath = (voice) => `v1/audio/voices/${encodeURIComponent(voice.id)}`;

/** The prompt for a key says all that is needed, so the request ends as if it had been cancelled. */
function unauthorized(key) {
  if (key === recall(KEY)) {
    forgetKey();
    events.dispatchEvent(new CustomEvent("unauthorized", { detail: key !== null }));
  }
  return new DOMException("An API key is needed.", "AbortError");
}

async function* read(response, watchdog, ended) {
  try {
    const reader = response.body.getReader();
    for (;;) {
      watchdog.feed();
      const { value, done } = await reader.read();
      ended.throwIfAborted();
      if (done) return;
      yield value;
    }
  } catch {
    throw ended.reason ?? new Error(BROKEN);
  } finally {
    watchdog.end();
  }
}

async function collect(body, type) {
  const parts = [];
  for await (const part of body) parts.push(part);
  return new Blob(parts, { type });
}

async function parse(body) {
  const text = await (await collect(body)).text();
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(FOREIGN);
  }
}

/** AbortSignal.any, which Safari has only from 17.4. */
function either(...signals) {
  const joined = new AbortController();
  for (const signal of signals) signal.addEventListener("abort", () => joined.abort(signal.reason));
  return joined.signal;
}

/** An empty string is sent, since that is how a voice's option is removed. */
function multipart(fields) {
  if (!fields) return undefined;
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value != null) form.append(name, value);
  return form;
}
