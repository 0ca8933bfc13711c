// The ways in which a clip reaches the form: the microphone, the file chooser, a drop, and the list of earlier takes.

import { cloneAlert } from "./alerts.js";
import { $, reveal, write } from "./dom.js";
import { onDrop } from "./drop.js";
import { MAX_SECONDS, Recorder } from "./recorder.js";
import { fitTranscript, stopDrafting } from "./transcript.js";
import { addTake, allTakes, chooseTake } from "./voice-form.js";

const MAX_FILE_BYTES = 256 << 20; // only what the tab can hold: the gateway has a limit of its own
const STATES = { off: "", opening: "Opening the microphone…", on: `Recording, up to ${MAX_SECONDS} s…` };

const recorder = new Recorder(showRecorder);
let recorded = Promise.resolve(); // settles once the recording is among the takes
let interrupted = false;

export const isRecording = () => recorder.state !== "off";

/** Turns the microphone off. What it has heard becomes the chosen take, and the caller decides what comes next. */
export async function endRecording() {
  interrupted = true;
  recorder.stop();
  await recorded.catch(() => {}); // `toggleRecording` reports it
}

async function toggleRecording(event) {
  if (event.detail > 1 || recorder.state === "opening") return; // a double click is one press
  if (recorder.state === "on") return recorder.stop();
  interrupted = false;
  cloneAlert.clear();
  $("clip").pause();
  recorded = record();
  if ((await recorded) && !interrupted) await fitTranscript();
}

async function record() {
  const audio = await recorder.record();
  if (!audio?.size) {
    if (audio && !interrupted) throw new Error("Nothing was recorded. Record again, for 5 to 12 seconds.");
    return false;
  }
  stopDrafting();
  addTake(audio, "Recording");
  return true;
}

function showRecorder() {
  const on = recorder.state === "on";
  $("record").textContent = on ? "Stop recording" : "Record";
  $("record").classList.toggle("recording", on);
  write($("microphone"), STATES[recorder.state]);
  $("clip-name").hidden = isRecording();
  $("clone-form").dispatchEvent(new Event("input"));
}

/** The file is copied, since one that changes on the disk before it is sent would fail as a network error. */
const takeFile = cloneAlert.reporting(async (file) => {
  if (!file) return;
  if (file.size > MAX_FILE_BYTES) throw new Error(`“${file.name}” is far too large. A clip of 5 to 12 seconds is enough.`);
  await endRecording();
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`“${file.name}” cannot be read. Choose an audio file.`);
  });
  addTake(new Blob([bytes], { type: file.type }), file.name);
  reveal($("drop"));
  await fitTranscript();
});

$("record").onclick = (event) => toggleRecording(event).catch((error) => cloneAlert.report(error));
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  const [file] = $("file").files;
  $("file").value = ""; // so that the same file can be chosen again
  takeFile(file);
};
$("takes").onchange = cloneAlert.reporting(() => {
  chooseTake(allTakes()[$("takes").selectedIndex]);
  return fitTranscript();
});
onDrop(takeFile);
