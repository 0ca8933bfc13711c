// The "Speak" card: stream speech, play it and mark its words as it comes, and keep it for replay and download.

import { speakAlert } from "./alerts.js";
import { call } from "./api.js";
import { $, write } from "./dom.js";
import { readEvents } from "./events.js";
import { chosenModel, chosenModelTakes } from "./models.js";
import { optionFields, showApplicable } from "./options.js";
import { fromBase64, rateOf, toWav } from "./pcm.js";
import { Player } from "./player.js";
import { recall, remember } from "./storage.js";
import { about, chosenVoice } from "./voices.js";
import { PATIENCE } from "./watchdog.js";
import { Waveform } from "./waveform.js";
import { Words } from "./words.js";

const BROKEN = "The connection broke before the end, so this speech is incomplete.";

$("options").append(...optionFields(["voice", "sound"]));

const optionInputs = [...$("options").querySelectorAll("input")];
const player = new Player(show);
const waveform = new Waveform($("waveform"));
const words = new Words($("words"));
let speech = null; // the last one that gave audio, which stays until another does
let making = null; // the one whose request is in flight
let outcome = "Idle";
let warned = false;
let animation;

/** The request that the form describes. A blank option is left out, so the voice's own applies. */
export function speechRequest() {
  const request = { model: $("model").value, voice: chosenVoice()?.id, input: $("text").value };
  for (const { name, type, value, valueAsNumber } of optionInputs) {
    if (value.trim() && chosenModelTakes(name)) request[name] = type === "number" ? valueAsNumber : value.trim();
  }
  return request;
}

function showOptions() {
  showApplicable(optionInputs, chosenModelTakes);
  const defaults = { seed: "random", ...chosenModel()?.defaults, ...chosenVoice()?.options };
  for (const input of optionInputs) input.placeholder = defaults[input.name] ?? "default";
}

async function speak() {
  making?.request.abort();
  const own = (making = { request: new AbortController(), pieces: [], slow: false });
  player.start(chosenModel()?.sample_rate ?? undefined);
  show();
  try {
    await about(chosenVoice(), receive(own));
    outcome = "Done";
  } catch (error) {
    if (error.name === "AbortError") return;
    outcome = "Failed";
    if (!own.pieces.length) throw error;
    if (error.code === "silent" || error.code === "failed") {
      throw new Error(`${error.message} What arrived is kept, but this speech is incomplete.`);
    }
    throw new Error(BROKEN);
  } finally {
    if (making === own) making = null;
    show();
  }
}

async function receive(own) {
  const started = performance.now();
  const { signal } = own.request;
  const json = { ...speechRequest(), response_format: "pcm", stream_format: "sse", timestamps: true };
  const onSlow = (slow) => {
    own.slow = slow;
    show();
  };
  const response = await call("v1/audio/speech", { method: "POST", json, signal, patience: PATIENCE.speech, onSlow });
  const unshown = []; // words may come before the first audio, while the last speech is still shown
  let ended = false;
  for await (const event of readEvents(response.body)) {
    if (event.type === "error") throw failure(event.error);
    if (event.type === "speech.audio.done") ended = true;
    if (event.type === "speech.audio.words") unshown.push(...event.words);
    if (event.type === "speech.audio.delta") {
      if (speech !== own) begin(own, response, json.input, performance.now() - started);
      const piece = fromBase64(event.audio);
      own.pieces.push(piece);
      player.queue(piece);
      waveform.add(piece);
    }
    if (speech === own) words.add(unshown.splice(0));
    show();
  }
  if (!own.pieces.length) throw new Error("The server answered, but sent no audio.");
  if (!ended) throw new Error(BROKEN);
}

/** Its first audio has come, so it takes the place of the last speech. */
function begin(own, response, input, waited) {
  own.rate = rateOf(response);
  own.seed = response.headers.get("X-Seed");
  own.firstAudio = `${Math.round(waited)} ms`;
  speech = own;
  waveform.clear(own.rate);
  words.clear(input);
  player.start(own.rate);
}

/** The server's message, as a sentence that another can follow. */
function failure({ message }) {
  return Object.assign(new Error(message.replace(/[.\s]*$/, ".")), { code: "failed" });
}

function stop() {
  if (making) outcome = "Stopped";
  making?.request.abort();
  making = null;
  player.stop();
  show();
}

function replay() {
  player.start(speech.rate);
  for (const piece of speech.pieces) player.queue(piece);
  show();
}

function download() {
  const href = URL.createObjectURL(toWav(speech.pieces, speech.rate));
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function show() {
  const stalled = Boolean(making?.slow) && !player.playing; // a pause matters only once the listener hears it
  const waiting = stalled ? "Delayed" : "Waiting";
  write($("status"), player.playing ? (making ? "Streaming" : "Playing") : making ? waiting : outcome);
  if (stalled !== warned) speakAlert.onSlow(stalled);
  warned = stalled;
  const shown = making && making !== speech ? null : speech;
  $("first-audio").textContent = shown?.firstAudio ?? "–";
  $("seed-used").textContent = shown?.seed ?? "–";
  $("length").textContent = shown ? `${waveform.seconds.toFixed(1)} s` : "–";
  $("stop").disabled = !making && !player.playing;
  $("replay").disabled = $("download").disabled = Boolean(making) || !speech;
  animate();
}

function animate() {
  cancelAnimationFrame(animation);
  waveform.draw(player.position);
  words.mark(player.playing ? player.position : null);
  if (player.playing) animation = requestAnimationFrame(animate);
}

// What was typed outlasts a reload.
for (const input of [$("text"), ...optionInputs]) {
  input.value = recall(input.id) ?? input.value;
  input.oninput = () => remember(input.id, input.value);
}

showApplicable(optionInputs, chosenModelTakes);
$("speak-form").addEventListener("input", showOptions);
$("speak-form").onsubmit = speakAlert.reporting(speak);
$("stop").onclick = stop;
$("replay").onclick = replay;
$("download").onclick = download;
addEventListener("beforeunload", (event) => making && event.preventDefault());
document.onkeydown = (event) => {
  if (event.isComposing) return; // the key is meant for an input method
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("speak-form").requestSubmit();
  }
};
