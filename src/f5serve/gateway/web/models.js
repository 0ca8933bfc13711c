// The list of models, and the one that is chosen.

import { callJson } from "./api.js";
import { $ } from "./dom.js";

let models = [];

export const chosenModel = () => models.find(({ id }) => id === $("model").value);

export const modelIds = () => models.map(({ id }) => id);

let followed = null; // the last voice's id and model, if it had a model

/** Chooses a voice's model, or the default after such a voice. The user may then choose another. */
export function followVoice(voice) {
  const named = voice?.model?.toLowerCase();
  const now = named ? `${voice.id} ${named}` : null;
  if (now === followed) return;
  followed = now;
  $("model").value = modelIds().find((id) => id.toLowerCase() === named) ?? modelIds()[0];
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
  models = (await callJson("v1/models", { onSlow })).data;
  const ids = modelIds();
  const chosen = $("model").value;
  if (`${ids}` !== `${[...$("model").options].map(({ value }) => value)}`) {
    $("model").replaceChildren(...ids.map((id) => new Option(id, id, false, id === chosen)));
  }
  $("model-label").hidden = models.length < 2;
  $("model").dispatchEvent(new Event("input", { bubbles: true }));
}
