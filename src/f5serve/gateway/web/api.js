// Calls to the gateway. Every failure becomes an Error whose message can be shown as it is.

const KEY = "f5serve-api-key";

/** Fires "unauthorized" when the gateway asks for a key. */
export const events = new EventTarget();

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export function setKey(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error("An API key has only ASCII letters, digits and punctuation.");
  sessionStorage.setItem(KEY, key);
}

/** `path` is relative, so that the page also works under a proxy's prefix. */
export async function call(path, { method = "GET", json, form, signal } = {}) {
  const headers = {};
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  if (json) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: json ? JSON.stringify(json) : multipart(form) });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Check that it is running.");
  }
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event("unauthorized"));
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The server answered with status ${response.status}.`), {
    code: error?.code,
  });
}

export const callJson = async (path, options) => (await call(path, options)).json();

export const voicePath = (voice) => `v1/audio/voices/${encodeURIComponent(voice.id)}`;

function multipart(fields) {
  if (!fields) return undefined;
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) form.append(name, value);
  return form;
}
