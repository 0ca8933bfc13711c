// Asks for an API key when the gateway wants one, and forgets it on request.

import { cloneAlert, pageAlert, speakAlert } from "./alerts.js";
import { events, forgetKey, hasKey, setKey } from "./api.js";
import { $, reveal } from "./dom.js";

/** Fires "given" when there is a key to try, and "forgotten" when the user takes it back. */
export const keyEvents = new EventTarget();

export const askingForKey = () => !$("key-form").hidden;

/** The gateway has answered, so it has the key that it needs, if any. */
export function admit() {
  if (askingForKey()) {
    speakAlert.clear();
    cloneAlert.clear();
  }
  $("key-form").hidden = true;
  $("key").value = "";
  $("forget-key").hidden = !hasKey();
}

function ask() {
  $("key-form").hidden = false;
  $("forget-key").hidden = true;
  $("key").focus();
  $("key").select();
  reveal($("key-form"));
}

events.addEventListener("unauthorized", ({ detail: refused }) => {
  ask();
  if (refused) pageAlert.show("That API key is not valid. Check it, and enter it again.");
  else pageAlert.clear();
});

$("key-form").onsubmit = pageAlert.reporting(() => {
  setKey($("key").value.trim());
  keyEvents.dispatchEvent(new Event("given"));
});

$("forget-key").onclick = pageAlert.reporting(() => {
  forgetKey();
  ask();
  keyEvents.dispatchEvent(new Event("forgotten"));
});
