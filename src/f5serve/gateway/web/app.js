// Starts the page, and keeps its lists and code samples current.

import { pageAlert } from "./alerts.js";
import { hasKey } from "./api.js";
import "./clone.js";
import { $ } from "./dom.js";
import { admit, askingForKey, keyEvents } from "./key.js";
import { lacksDefaults, loadModels } from "./models.js";
import { serverEvents, watchServer } from "./server.js";
import { curl, python } from "./snippets.js";
import { speechRequest } from "./speak.js";
import { chosenVoice, loadVoices, refreshVoices } from "./voices.js";

let failed = false; // the last load, which is then tried again

async function load({ quietly = false } = {}) {
  const onSlow = quietly ? undefined : pageAlert.onSlow;
  failed = false;
  try {
    await loadModels({ onSlow });
    admit();
    await loadVoices({ onSlow });
    pageAlert.clear();
  } catch (error) {
    failed = error.name !== "AbortError";
    if (!quietly) pageAlert.report(error);
  }
}

function showCode() {
  $("code-card").hidden = !chosenVoice();
  const call = [new URL("v1", location.href).href, speechRequest(), hasKey() || askingForKey()];
  $("curl").textContent = curl(...call);
  $("python").textContent = python(...call);
}

async function copy(button) {
  const code = $(button.dataset.copies);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(code); // plain HTTP has no clipboard
  }
}

keyEvents.addEventListener("given", () => load());
serverEvents.addEventListener("answered", () => {
  if (failed) load({ quietly: true });
  else if (lacksDefaults() && !askingForKey()) loadModels().catch(() => {});
});
// Voices may have changed in another tab or program meanwhile.
window.onfocus = document.onvisibilitychange = () => void (document.hidden || refreshVoices());
$("speak-form").oninput = showCode;
for (const button of document.querySelectorAll("[data-copies]")) button.onclick = () => copy(button);

watchServer();
load();
