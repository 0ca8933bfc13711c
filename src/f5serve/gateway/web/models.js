// The list of models, and the one that is chosen.

import { callJson } from "./api.js";
import { $ } from "./dom.js";

let models = [];

export const chosenModel = () => models.find(({ id }) => id === $("model").value);

/** Until a model has answered, it is taken to be like F5. */
function takes(model, option) {
  return !(model?.ignored_options ?? ["instructions"]).includes(option) && !model?.refused_options?.includes(option);
}

export const chosenModelTakes = (option) => takes(chosenModel(), option);

/** A stored voice serves every model. */
export const anyModelTakes = (option) => (models.length ? models : [null]).some((model) => takes(model, option));
export const isTranscriptOptional = () => models.some((model) => model.needs_transcript === false);

/** A model has no rate or defaults until its Triton has answered the gateway. */
export const lacksDefaults = () => models.some(({ defaults }) => !defaults);

export async function loadModels({ onSlow } = {}) {
  models = (await callJson("v1/models", { onSlow })).data;
  const ids = models.map(({ id }) => id);
  const chosen = $("model").value;
  if (`${ids}` !== `${[...$("model").options].map(({ value }) => value)}`) {
    $("model").replaceChildren(...ids.map((id) => new Option(id, id, false, id === chosen)));
  }
  $("model-label").hidden = models.length < 2;
  $("model").dispatchEvent(new Event("input", { bubbles: true }));
}
