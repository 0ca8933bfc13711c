// The list of voices, and the one that is chosen.

import { call, callJson, voicePath } from "./api.js";
import { $, reporting } from "./dom.js";

let voices = [];

export function chosenVoice() {
  const id = $("voices").querySelector(":checked")?.value;
  return voices.find((voice) => voice.id === id);
}

export async function loadVoices(chosenId = chosenVoice()?.id) {
  ({ voices } = await callJson("v1/audio/voices"));
  const chosen = voices.find((voice) => voice.id === chosenId) ?? voices[0];
  $("voices").replaceChildren(...voices.map((voice) => chip(voice, voice === chosen)));
  $("voices").dispatchEvent(new Event("input", { bubbles: true }));
}

function chip(voice, checked) {
  const radio = Object.assign(document.createElement("input"), { type: "radio", name: "voice", value: voice.id, checked });
  const label = Object.assign(document.createElement("label"), { dir: "auto" });
  label.append(radio, voice.name);
  return label;
}

$("voices").oninput = () => {
  const voice = chosenVoice();
  $("chosen").hidden = !voice;
  $("chosen-transcript").textContent = voice?.transcript.trim();
  $("edit").hidden = $("delete").hidden = !voice?.editable;
};

$("delete").onclick = reporting("speak-error", async () => {
  const voice = chosenVoice();
  if (!confirm(`Delete the voice “${voice.name}” for good?`)) return;
  await call(voicePath(voice), { method: "DELETE" });
  await loadVoices();
  $("voices").querySelector(":checked")?.focus();
});
