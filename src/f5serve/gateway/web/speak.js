// The "Speak" card: stream speech, play it as it comes, and keep it for replay and download.

import { call } from "./api.js";
import { $, reporting } from "./dom.js";
import { readPieces, toWav } from "./pcm.js";
import { Player } from "./player.js";
import { chosenVoice } from "./voices.js";
import { Waveform } from "./waveform.js";

const player = new Player(show);
const waveform = new Waveform($("waveform"));
let pieces = [];
let making = null; // aborts the request in flight
let outcome = "Idle";
let animation;

/** The request that the form describes. A blank option is left out, so the voice's own applies. */
export function speechRequest() {
  const request = { model: $("model").value, voice: chosenVoice()?.id, input: $("text").value };
  for (const name of ["speed", "steps", "seed"]) if ($(name).value) request[name] = $(name).valueAsNumber;
  if ($("language").value.trim()) request.language = $("language").value.trim();
  return request;
}

async function speak() {
  making?.abort();
  const own = (making = new AbortController());
  player.start();
  pieces = [];
  waveform.clear();
  $("first-audio").textContent = $("seed-used").textContent = "–";
  show();
  try {
    await receive(own.signal);
    outcome = "Done";
  } catch (error) {
    if (own.signal.aborted) return;
    outcome = "Failed";
    throw pieces.length ? new Error("The connection broke before the end, so this speech is incomplete.") : error;
  } finally {
    if (making === own) making = null;
    show();
  }
}

async function receive(signal) {
  const started = performance.now();
  const json = { ...speechRequest(), response_format: "pcm" };
  const response = await call("v1/audio/speech", { method: "POST", json, signal });
  $("seed-used").textContent = response.headers.get("X-Seed");
  for await (const piece of readPieces(response)) {
    signal.throwIfAborted();
    if (!pieces.length) $("first-audio").textContent = `${Math.round(performance.now() - started)} ms`;
    pieces.push(piece);
    player.queue(piece);
    waveform.add(piece);
    show();
  }
}

function stop() {
  if (making) outcome = "Stopped";
  making?.abort();
  making = null;
  player.stop();
  show();
}

function replay() {
  player.start();
  for (const piece of pieces) player.queue(piece);
  show();
}

function download() {
  const href = URL.createObjectURL(toWav(pieces));
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function show() {
  const status = player.playing ? (making ? "Streaming" : "Playing") : making ? "Waiting" : outcome;
  if ($("status").textContent !== status) $("status").textContent = status; // screen readers announce every write
  $("length").textContent = pieces.length ? `${waveform.seconds.toFixed(1)} s` : "–";
  $("stop").disabled = !making && !player.playing;
  $("replay").disabled = $("download").disabled = Boolean(making) || !pieces.length;
  animate();
}

function animate() {
  cancelAnimationFrame(animation);
  waveform.draw(player.position);
  if (player.playing) animation = requestAnimationFrame(animate);
}

$("speak-form").onsubmit = reporting("speak-error", speak);
$("stop").onclick = stop;
$("replay").onclick = replay;
$("download").onclick = download;
document.onkeydown = (event) => {
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("speak-form").requestSubmit();
  }
};
