// The "Clone a voice" card: save, edit and clear a voice. Unsaved work leaves the form only with the user's consent.

import { cloneAlert } from "./alerts.js";
import { callBlob, callJson, voicePath } from "./api.js";
import { $, inView, reveal } from "./dom.js";
import { askingForKey } from "./key.js";
import { isTranscriptOptional } from "./models.js";
import { endRecording, isRecording } from "./takes.js";
import { isDrafting, stopDrafting } from "./transcript.js";
import { asNew, contents, contentsOf, editedVoice, fill, holds, isUnsaved, note } from "./voice-form.js";
import { applicable } from "./voice-options.js";
import {
  about,
  addVoice,
  chosenVoice,
  focusChosen,
  isListed,
  noteVoice,
  refreshVoices,
  revealChosen,
  voiceEvents,
} from "./voices.js";
import { PATIENCE } from "./watchdog.js";

const { onSlow } = cloneAlert;
const hasWork = () => isUnsaved() || isRecording();

let cleared = null; // what Undo brings back
let opening = null; // aborts the Edit in flight

function replaceContents(filling, text = "") {
  stopDrafting();
  cleared = null;
  fill(filling);
  note(text);
}

async function save() {
  $("save").disabled = true;
  try {
    await endRecording();
    const sent = contents();
    if (!sent.take) throw new Error("Record a clip or choose a file first.");
    const isBlank = !sent.transcript.trim();
    const hadNone = sent.take.stored && !sent.voice?.transcript;
    const hasNone = isBlank && (hadNone || (isTranscriptOptional() && !isDrafting()));
    if (sent.take.stored && isBlank && !hasNone) throw new Error("Type what the clip says first.");
    stopDrafting();
    note("Saving…");
    showSaved(await about(sent.voice, send(sent, hasNone)), sent);
  } catch (error) {
    if ($("clone-note").textContent === "Saving…") note("");
    refreshVoices(); // it may have been saved all the same, or its name taken elsewhere
    if (error.code === "silent") error.message += " The voice may not have been saved.";
    throw error;
  } finally {
    $("save").disabled = false;
  }
}

function send({ voice, take, transcript, name, options }, hasNone) {
  const form = { audio_sample: take.stored ? null : take.audio, transcript, no_transcript: hasNone || null, ...applicable(options) };
  const request = { patience: PATIENCE.clip, onSlow };
  return voice
    ? callJson(voicePath(voice), { method: "PUT", form, ...request })
    : callJson("v1/audio/voices", { method: "POST", form: { ...form, name }, ...request });
}

function showSaved(voice, sent) {
  const text = [`Saved “${voice.name}”.`, ...(voice.notes ?? [])].join(" ");
  addVoice(voice);
  if (!holds(sent) || isRecording()) {
    // The user has worked on meanwhile. If on the same voice, the next save must change it, as its name is now taken.
    const now = contents();
    if (now.takes.includes(sent.take) && now.name === sent.name) {
      for (const take of now.takes) take.stored = take === sent.take;
      fill({ ...now, voice, name: voice.name });
    }
    return note(hasWork() ? `${text} What you changed since is not saved yet.` : text, { important: true });
  }
  replaceContents(contentsOf(), text);
  if (matchMedia("(pointer: coarse)").matches) focusChosen(); // a keyboard on the screen would cover the voice
  else $("text").focus({ preventScroll: true });
  revealChosen();
  noteVoice(inView($("clone-note")) ? "" : text);
  revealChosen();
}

/** The voice is fetched again, so that saving does not undo a change that was made elsewhere. */
async function edit() {
  const listed = chosenVoice();
  opening?.abort();
  opening = new AbortController();
  const request = { signal: opening.signal, onSlow };
  const voice = await about(listed, callJson(voicePath(listed), request));
  const audio = await about(listed, callBlob(`${voicePath(listed)}/audio`, request));
  if (hasWork() && !confirm(`The voice form has work that is not saved. Discard it, and edit “${voice.name}”?`)) return;
  await endRecording();
  replaceContents(contentsOf(voice, { audio, name: "The stored clip", stored: true }));
  reveal($("clone-card"));
  $("transcript").focus();
}

async function clear() {
  opening?.abort();
  await endRecording();
  const work = isUnsaved() ? contents() : cleared;
  replaceContents(contentsOf());
  cleared = work;
  showUndo();
}

function undo() {
  replaceContents(cleared);
  followList();
  $("transcript").focus();
}

/** Only while the form is untouched, or undoing would itself drop work. */
function showUndo() {
  $("undo").hidden = !cleared || hasWork();
}

/** The edited voice may have been deleted, or have left with its key. */
function followList() {
  const voice = editedVoice();
  if (!voice || isListed(voice)) return;
  if (!hasWork()) replaceContents(contentsOf());
  else if (!askingForKey()) {
    fill(asNew(contents()));
    note(`“${voice.name}” is no longer among your voices. Your changes are kept here, and saving makes a new voice.`);
  }
}

$("clone-form").onsubmit = cloneAlert.reporting(save);
$("clone-form").addEventListener("input", showUndo);
$("clear").onclick = cloneAlert.reporting(clear);
$("undo").onclick = cloneAlert.reporting(undo);
$("edit").onclick = cloneAlert.reporting(edit);
voiceEvents.addEventListener("listed", followList);
addEventListener("beforeunload", (event) => hasWork() && event.preventDefault());
