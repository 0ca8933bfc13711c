// The "Clone a voice" card: take a clip, draft its transcript, and save or replace a voice.

import { call, callJson, voicePath } from "./api.js";
import { $, reporting } from "./dom.js";
import { record } from "./recorder.js";
import { chosenVoice, loadVoices } from "./voices.js";

let clip = null; // a File that is not saved yet
let editing = null; // the stored voice that saving replaces
let recording = null;
let drafting = null; // aborts the transcription in flight

const handler = (action) => reporting("clone-error", action);
const note = (text) => ($("clone-note").textContent = text);

function preview(audio, name) {
  URL.revokeObjectURL($("clip").src);
  if (audio) $("clip").src = URL.createObjectURL(audio);
  else $("clip").pause();
  $("clip").hidden = !audio;
  $("clip-name").textContent = name;
}

function reset(voice = null) {
  drafting?.abort();
  clip = null;
  editing = voice;
  preview(null, "Drop a clip here");
  note("");
  $("clone-title").textContent = voice ? "Edit a voice" : "Clone a voice";
  $("transcript").value = voice?.transcript ?? "";
  $("name").value = voice?.name ?? "";
  $("name").disabled = Boolean(voice);
}

async function takeClip(file) {
  if (!file) return;
  // A transcript belongs to its clip. One typed before any clip is a script to read, and stays.
  if (clip || editing) $("transcript").value = "";
  clip = file;
  preview(file, file.name);
  drafting?.abort();
  if (!$("transcript").value.trim()) await draftTranscript(file);
}

async function draftTranscript(file) {
  drafting = new AbortController();
  note("Writing a draft of the transcript…");
  try {
    const { text } = await callJson("v1/audio/transcriptions", { method: "POST", form: { file }, signal: drafting.signal });
    $("transcript").value ||= text;
    note("Listen, and correct the transcript: a wrong word spoils the voice.");
  } catch (error) {
    if (error.name === "AbortError") return;
    const untranscribed = error.code === "asr_unavailable";
    note(untranscribed ? "Type what the clip says. This server lacks the asr extra, which would draft it." : "");
    if (!untranscribed) throw error;
  }
}

async function toggleRecording() {
  if (recording) return recording.stop();
  recording = await record();
  showRecording();
  const file = await recording.clip;
  recording = null;
  showRecording();
  await takeClip(file);
}

function showRecording() {
  $("record").textContent = recording ? "Stop recording" : "Record";
  $("record").classList.toggle("recording", Boolean(recording));
}

async function save() {
  if (!clip && !editing) throw new Error("Record a clip or choose a file first.");
  drafting?.abort();
  const form = { audio_sample: clip, transcript: $("transcript").value };
  note("Saving…");
  $("save").disabled = true;
  try {
    const voice = editing
      ? await callJson(voicePath(editing), { method: "PUT", form })
      : await callJson("v1/audio/voices", { method: "POST", form: { ...form, name: $("name").value } });
    await loadVoices(voice.id);
    reset();
    note([`Saved “${voice.name}”.`, ...(voice.notes ?? [])].join(" "));
    $("text").focus();
  } catch (error) {
    note("");
    throw error;
  } finally {
    $("save").disabled = false;
  }
}

async function edit() {
  const voice = chosenVoice();
  const audio = await (await call(`${voicePath(voice)}/audio`)).blob();
  reset(voice);
  preview(audio, "The stored clip");
  $("transcript").focus();
}

$("clone-form").onsubmit = handler(save);
$("clear").onclick = handler(() => reset());
$("edit").onclick = handler(edit);
$("record").onclick = handler(toggleRecording);
$("choose").onclick = () => $("file").click();
$("file").onchange = handler(() => {
  const [file] = $("file").files;
  $("file").value = ""; // so that the same file can be chosen again
  return takeClip(file);
});

// A file is taken anywhere on the page, since a near miss would otherwise open it and lose what was typed.
const carriesFile = (event) => event.dataTransfer.types.includes("Files");
document.ondragover = (event) => {
  if (!carriesFile(event)) return;
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = handler((event) => {
  if (!carriesFile(event)) return;
  event.preventDefault();
  $("drop").classList.remove("over");
  return takeClip(event.dataTransfer.files[0]);
});
