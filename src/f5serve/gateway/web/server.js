// Watches the server, and shows its state in the header.

import { $, write } from "./dom.js";

const POLL_SECONDS = 5;
const ANSWER_SECONDS = 10;

/** Fires "answered" or "unanswered" for each check. One that is refused at once fires neither. */
export const serverEvents = new EventTarget();

async function check() {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), ANSWER_SECONDS * 1000);
  try {
    const { ok } = await fetch("ready", { signal: late.signal, cache: "no-store" });
    serverEvents.dispatchEvent(new Event("answered"));
    return ok ? "Ready" : "Not ready";
  } catch {
    if (!late.signal.aborted) return "Not ready";
    serverEvents.dispatchEvent(new Event("unanswered"));
    return "Not answering";
  } finally {
    clearTimeout(timer);
  }
}

export async function watchServer() {
  const state = await check();
  write($("server"), state);
  $("server").classList.toggle("down", state !== "Ready");
  setTimeout(watchServer, POLL_SECONDS * 1000);
}
