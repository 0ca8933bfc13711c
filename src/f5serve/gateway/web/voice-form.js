// What the "Clone a voice" form holds, and whether any of it is unsaved.
// A take has `audio`, a Blob, and a `name`. It may have `draft`, which is what Whisper heard, and may be `stored`.

import { $, reveal, write } from "./dom.js";
import { optionsAsText, readOptions, showOptions } from "./voice-options.js";

let voice = null; // the stored voice that saving replaces
let takes = []; // every clip given so far, so that a new one never costs the last
let take = null;

export const editedVoice = () => voice;
export const chosenTake = () => take;
export const allTakes = () => takes;

export const contents = () => ({
  voice,
  takes,
  take,
  transcript: $("transcript").value,
  name: $("name").value,
  options: readOptions(),
});

/** The contents for a stored voice and its take, or with neither, for a blank form. */
export const contentsOf = (voice = null, take = null) => ({
  voice,
  takes: take ? [take] : [],
  take,
  transcript: voice?.transcript.trim() ?? "",
  name: voice?.name ?? "",
  options: optionsAsText({ ...voice?.options, model: voice?.model }),
});

const typed = ({ transcript, name, options }) => JSON.stringify([transcript.trim(), name, options]);

export function holds(other) {
  const now = contents();
  return now.voice === other.voice && now.takes === other.takes && now.take === other.take && typed(now) === typed(other);
}

export const isUnsaved = () => takes.some(({ stored }) => !stored) || typed(contents()) !== typed(contentsOf(voice));

export function fill(filling) {
  ({ voice, takes } = filling);
  $("clone-title").textContent = voice ? "Edit a voice" : "Clone a voice";
  $("transcript").value = filling.transcript;
  $("name").value = filling.name;
  $("name").disabled = Boolean(voice);
  showOptions(filling.options, Boolean(voice));
  showTake(filling.take);
}

/** The same contents as a new voice, for when the stored one is gone. */
export function asNew(filling) {
  const own = filling.takes.map((each) => (each.stored ? { ...each, name: "The old clip", stored: false } : each));
  return { ...filling, voice: null, takes: own, take: own[filling.takes.indexOf(filling.take)] };
}

export function addTake(audio, name) {
  const namesakes = takes.filter((each) => each.given === name).length;
  takes = [...takes, { audio, given: name, name: namesakes ? `${name} (${namesakes + 1})` : name }];
  chooseTake(takes.at(-1));
}

/** Whisper's draft belongs to its clip. Words that the user typed or corrected stay. */
export function chooseTake(chosen) {
  const words = $("transcript").value;
  if (!words.trim() || words === take?.draft) $("transcript").value = chosen.draft ?? "";
  showTake(chosen);
}

export function note(text, { important = false } = {}) {
  write($("clone-note"), text);
  if (important) reveal($("clone-note"));
}

function showTake(shown) {
  if (shown?.audio !== take?.audio) {
    $("clip").pause();
    URL.revokeObjectURL($("clip").src);
    if (shown) $("clip").src = URL.createObjectURL(shown.audio);
  }
  take = shown;
  $("clip").hidden = !take;
  $("clip-name").textContent = take?.name ?? "Drop a clip here";
  $("takes").replaceChildren(...takes.map((each) => new Option(each.name, each.name, false, each === take)));
  $("takes-label").hidden = takes.length < 2;
  $("clone-form").dispatchEvent(new Event("input"));
}
