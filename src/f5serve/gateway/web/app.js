// Starts the page: asks for a key if one is needed, watches the server, and keeps the code samples current.

import { callJson, events, hasKey, setKey } from "./api.js";
import "./clone.js";
import { $, reporting } from "./dom.js";
import { curl, python } from "./snippets.js";
import { speechRequest } from "./speak.js";
import { loadVoices } from "./voices.js";

const POLL_MS = 5000;

async function load() {
  const { data: models } = await callJson("v1/models");
  $("key-form").hidden = true;
  $("model").replaceChildren(...models.map(({ id }) => new Option(id, id)));
  $("model-label").hidden = models.length < 2;
  await loadVoices();
}

async function watchServer() {
  const ready = await fetch("ready").then((response) => response.ok, () => false);
  const text = ready ? "Ready" : "Not ready";
  if ($("server").textContent !== text) $("server").textContent = text;
  $("server").classList.toggle("down", !ready);
  setTimeout(watchServer, POLL_MS);
}

function showCode() {
  const call = [new URL("v1", location.href).href, speechRequest(), hasKey()];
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

events.addEventListener("unauthorized", () => {
  $("key-form").hidden = false;
  $("key").focus();
});
$("key-form").onsubmit = reporting("page-error", () => {
  setKey($("key").value.trim());
  return load();
});
$("speak-form").oninput = showCode;
for (const button of document.querySelectorAll("[data-copies]")) button.onclick = () => copy(button);

watchServer();
reporting("page-error", load)();
