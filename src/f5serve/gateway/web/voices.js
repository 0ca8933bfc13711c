// The list of voices, and the one that is chosen.

import { speakAlert } from "./alerts.js";
import { callJson, voicePath } from "./api.js";
import { $, reveal, write } from "./dom.js";
import { askingForKey, keyEvents } from "./key.js";
import { followVoice } from "./models.js";
import { recall, remember } from "./storage.js";

const ID = /voice_[0-9a-f]{24}(\.zip)?/g;

let voices = [];
let revision = 0; // so that a list that arrives late cannot undo a newer one

/** Fires "listed" when the list may have changed. */
export const voiceEvents = new EventTarget();

export const isListed = ({ id }) => voices.some((voice) => voice.id === id);

const chosenRadio = () => $("voices").querySelector(":checked");

export const chosenVoice = () => voices.find((voice) => voice.id === chosenRadio()?.value);

export async function loadVoices({ onSlow } = {}) {
  const asked = ++revision;
  const listed = (await callJson("v1/audio/voices", { onSlow })).voices;
  if (asked !== revision) return;
  const before = chosenVoice();
  list(listed);
  if (before && !isListed(before)) noteVoice(`${gone(before)} “${chosenVoice()?.name}” is chosen instead.`);
}

/** In the background. If it fails, the list stays as it is, and the header shows the server's state. */
export function refreshVoices() {
  if (voices.length && !askingForKey()) loadVoices().catch(() => {});
}

/** Lists and chooses a voice that was just saved. */
export function addVoice(saved) {
  list(isListed(saved) ? voices.map((voice) => (voice.id === saved.id ? saved : voice)) : [saved, ...voices], saved.id);
  refreshVoices();
}

export function revealChosen() {
  reveal($("voice-field"));
  reveal(chosenRadio().parentElement);
}

export const focusChosen = () => chosenRadio()?.focus({ preventScroll: true });

export const noteVoice = (text) => write($("voice-note"), text);

/** Awaits a request about `voice`. Its errors then give the voice's name, and a voice that is gone leaves the list. */
export async function about(voice, request) {
  try {
    return await request;
  } catch (error) {
    if (!voice || error.name === "AbortError") throw error;
    if (error.code === "voice_not_found") {
      unlist(voice);
      error.message = `${gone(voice)} It was deleted elsewhere.`;
    } else {
      error.message = error.message.replace(ID, () => voice.name);
    }
    throw error;
  }
}

const gone = (voice) => `The voice “${voice.name}” no longer exists.`;

function unlist({ id }) {
  list(voices.filter((voice) => voice.id !== id));
  refreshVoices(); // it may have hidden a shared voice of its name
}

function list(listed, chosenId = chosenVoice()?.id ?? recall("voice")) {
  revision++;
  if (JSON.stringify(listed) !== JSON.stringify(voices) || chosenId !== chosenVoice()?.id) {
    const focused = $("voices").contains(document.activeElement);
    const chosen = listed.find((voice) => voice.id === chosenId) ?? listed[0];
    voices = listed;
    $("voices").replaceChildren(...voices.map((voice) => chip(voice, voice === chosen)));
    $("voices").dispatchEvent(new Event("input", { bubbles: true }));
    if (chosen) scrollListTo(chosenRadio().parentElement);
    if (focused) focusChosen();
  }
  voiceEvents.dispatchEvent(new Event("listed"));
}

/** Moves the list alone, and leaves the page where it is. */
function scrollListTo(label) {
  const box = $("voices");
  const above = label.offsetTop - box.scrollTop;
  if (above >= 0 && above + label.offsetHeight <= box.clientHeight) return;
  box.scrollTop = label.offsetTop - (box.clientHeight - label.offsetHeight) / 2;
}

function chip(voice, checked) {
  const radio = Object.assign(document.createElement("input"), { type: "radio", name: "voice", value: voice.id, checked });
  const label = Object.assign(document.createElement("label"), { dir: "auto" });
  label.append(radio, voice.name);
  return label;
}

let shownId;

$("voices").oninput = () => {
  const voice = chosenVoice();
  if (voice?.id !== shownId) noteVoice("");
  shownId = voice?.id;
  followVoice(voice);
  if (voice) remember("voice", voice.id);
  $("chosen").hidden = !voice;
  $("chosen-transcript").textContent = voice?.transcript.trim();
  $("chosen-transcript").hidden = !voice?.transcript;
  $("no-transcript").hidden = Boolean(voice?.transcript);
  $("edit").hidden = $("delete").hidden = !voice?.editable;
};

$("delete").onclick = speakAlert.reporting(async () => {
  const voice = chosenVoice();
  if (!confirm(`Delete the voice “${voice.name}” for good?`)) return;
  let done = `Deleted “${voice.name}”.`;
  try {
    await about(voice, callJson(voicePath(voice), { method: "DELETE", onSlow: speakAlert.onSlow }));
    unlist(voice);
  } catch (error) {
    if (error.code !== "voice_not_found") throw error;
    done = error.message;
  }
  noteVoice(done);
  focusChosen();
});

keyEvents.addEventListener("forgotten", () => list([]));
