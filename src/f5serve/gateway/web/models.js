// The list of models, and the one that is chosen.

import { callJson } from "./api.js";
import { $ } from "./dom.js";

let models = [];

export const chosenModel = () => models.find(({ id }) => id === $("model").value);

export const modelIds = () => models.map(({ id }) => id);

let followed = null; // the last voice's id and model, if it had a model
let wanted = null; // that model's name

/** Chooses a voice's model, or the default after such a voice. The user may then choose another. */
export function followVoice(voice) {
  wanted = voice?.model;
  const now = wanted ? `${voice.id} ${wanted}` : null;
  if (now === followed) return;
  followed = now;
  listModels(voiceModel());
}

/** One that the gateway lacks keeps its name, and so is refused as in the API. A lone model speaks every voice. */
function voiceModel() {
  const ids = modelIds();
  if (!wanted || ids.length < 2) return ids[0];
  return ids.includes(wanted) ? wanted : (ids.find((id) => id.toLowerCase() === wanted.toLowerCase()) ?? wanted);
}

function listModels(chosen) {
  const ids = modelIds();
  const shown = ids.length ? [...new Set([...ids, voiceModel()])] : [];
  $("model").replaceChildren(...shown.map((id) => new Option(ids.includes(id) ? id : `${id} (missing)`, id)));
  $("model").value = shown.includes(chosen) ? chosen : voiceModel();
}

/** Until a model has answered, it is taken to be like F5. */
function takes(model, option) {
  return !(model?.ignored_options ?? ["instructions"]).includes(option) && !model?.refused_options?.includes(option);
}

export const chosenModelTakes = (option) => takes(chosenModel(), option);

/** Any model may be asked for a stored voice. */
export const anyModelTakes = (option) => (models.length ? models : [null]).some((model) => takes(model, option));
export const isTranscriptOptional = () => models.some((model) => model.needs_transcript === false);

/** A model has no rate or defaults until its Triton has answered the gateway. */
export const lacksDefaults = () => models.some(({ defaults }) => !defaults);

export async function loadModels({ onSlow } = {}) {
  const { data } = await callJson("v1/models", { onSlow });
  const before = `${modelIds()}`;
  const chosen = $("model").value === voiceModel() ? null : $("model").value; // by the user
  models = data;
  if (`${modelIds()}` !== before) listModels(chosen);
  $("model-label").hidden = models.length < 2;
  $("model").dispatchEvent(new Event("input", { bubbles: true }));
}
