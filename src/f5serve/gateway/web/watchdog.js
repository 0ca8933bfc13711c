// Ends a request that has gone silent. A server that still answers its checks is only slow, and is given longer.

import { serverEvents } from "./server.js";

/** Seconds of silence that each kind of request is allowed. */
export const PATIENCE = {
  lookup: 30,
  speech: 300, // a CPU may need minutes for a chunk
  clip: 660, // longer than the gateway gives Whisper
};

const SLOW_SECONDS = 15;
const DEAD_SECONDS = 30;

export const SLOW = `The server has sent nothing for ${SLOW_SECONDS} seconds. It may be busy, loading a model, or stuck.`;

export class Watchdog {
  #ending = new AbortController();
  #timers = [];
  #slow = false;
  #seconds;
  #onSlow;
  #giveUpOnDead = () => this.#giveUp("The server has stopped answering.");

  /** `onSlow(true)` is called when the silence becomes worth a word, and `onSlow(false)` when it ends. */
  constructor(seconds, onSlow) {
    this.#seconds = seconds;
    this.#onSlow = onSlow;
    this.feed();
  }

  /** Its reason is an Error to show. */
  get signal() {
    return this.#ending.signal;
  }

  /** Something has arrived, so the silence starts again. */
  feed() {
    this.end();
    const after = (seconds, action) => setTimeout(action, seconds * 1000);
    const span = this.#seconds < 120 ? `${this.#seconds} seconds` : `${this.#seconds / 60} minutes`;
    this.#timers = [
      after(SLOW_SECONDS, () => this.#setSlow(true)),
      after(DEAD_SECONDS, () => serverEvents.addEventListener("unanswered", this.#giveUpOnDead)),
      after(this.#seconds, () => this.#giveUp(`The server sent nothing for ${span}, so the page stopped waiting.`)),
    ];
  }

  end() {
    for (const timer of this.#timers) clearTimeout(timer);
    serverEvents.removeEventListener("unanswered", this.#giveUpOnDead);
    this.#setSlow(false);
  }

  #setSlow(slow) {
    if (slow === this.#slow) return;
    this.#slow = slow;
    this.#onSlow?.(slow);
  }

  #giveUp(message) {
    this.#ending.abort(Object.assign(new Error(message), { code: "silent" }));
  }
}
