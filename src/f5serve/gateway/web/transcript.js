// Whisper's draft of the chosen take's transcript.

import { cloneAlert } from "./alerts.js";
import { callJson } from "./api.js";
import { $ } from "./dom.js";
import { isTranscriptOptional } from "./models.js";
import { chosenTake, note } from "./voice-form.js";
import { PATIENCE } from "./watchdog.js";

const CORRECT = "Listen, and correct the transcript: a wrong word spoils the voice.";

let drafting = null; // aborts the transcription in flight

export const isDrafting = () => Boolean(drafting);

const askForWords = () => `Type what the clip says${isTranscriptOptional() ? ", or leave it blank" : ""}.`;

export function stopDrafting() {
  drafting?.abort();
  drafting = null;
  showButton();
}

/** For a take that has just been chosen. */
export async function fitTranscript() {
  stopDrafting();
  const words = $("transcript").value;
  if (!words.trim()) await draft();
  else if (words === chosenTake().draft) note(CORRECT);
  else note("Your transcript is kept. Check that it is what this clip says.", { important: true });
}

async function draft() {
  const take = chosenTake();
  const before = $("transcript").value;
  const own = (drafting = new AbortController());
  note("Writing a draft of the transcript…");
  showButton();
  try {
    const request = { method: "POST", form: { file: take.audio }, patience: PATIENCE.clip, onSlow: cloneAlert.onSlow };
    take.draft ||= (await callJson("v1/audio/transcriptions", { ...request, signal: own.signal })).text;
    if (own.signal.aborted) return;
    if (!take.draft) return note(`Whisper heard no words. ${askForWords()}`);
    if ($("transcript").value === before) $("transcript").value = take.draft; // never over what was typed meanwhile
    note(CORRECT);
  } catch (error) {
    if (own.signal.aborted) return;
    if (error.code === "asr_unavailable") return note(`${askForWords()} ${error.message}`, { important: true });
    note("");
    throw error;
  } finally {
    if (drafting === own) drafting = null;
    showButton();
  }
}

function showButton() {
  const take = chosenTake();
  $("draft").hidden = !take || Boolean(drafting) || $("transcript").value === take.draft;
}

$("draft").onclick = cloneAlert.reporting(draft);
$("clone-form").addEventListener("input", showButton);
$("model").addEventListener("input", () => {
  $("transcript").placeholder = `Exactly what the clip says${isTranscriptOptional() ? ", or blank for no transcript" : ""}`;
});
