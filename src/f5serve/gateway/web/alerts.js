// Errors and warnings. Each part of the page has one place for them, which is brought into view when it is written.

import { $, reveal, write } from "./dom.js";
import { SLOW } from "./watchdog.js";

class Alert {
  #element;

  constructor(id) {
    this.#element = $(id);
  }

  show(text, { warning = false } = {}) {
    if (this.#element.textContent === text) return;
    this.#element.classList.toggle("warning", warning);
    write(this.#element, text);
    reveal(this.#element);
  }

  clear() {
    write(this.#element, "");
  }

  /** For a call's `onSlow`. */
  onSlow = (slow) => {
    if (slow) this.show(`${SLOW} Still waiting…`, { warning: true });
    else if (this.#element.classList.contains("warning")) this.clear();
  };

  /** An event handler that shows what `action` throws. */
  reporting(action) {
    return async (event) => {
      if (event?.type === "submit") event.preventDefault();
      this.clear();
      try {
        await action(event);
      } catch (error) {
        this.report(error);
      }
    };
  }

  report(error) {
    if (error.name !== "AbortError") this.show(error.message);
  }
}

export const pageAlert = new Alert("page-error");
export const speakAlert = new Alert("speak-error");
export const cloneAlert = new Alert("clone-error");
