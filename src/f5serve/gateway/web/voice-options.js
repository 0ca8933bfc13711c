// The fields for a voice's model and default options. They are in the form only while their section is open, since a
// browser refuses to submit, without a word, when a field that it cannot show is wrong.

import { $ } from "./dom.js";
import { anyModelTakes, modelIds } from "./models.js";
import { optionFields, showApplicable } from "./options.js";

const section = $("voice-options");
const fields = Object.assign(document.createElement("div"), { className: "options" });
const model = Object.assign(document.createElement("select"), { name: "model", id: "default-model" });
const modelLabel = document.createElement("label");
modelLabel.append("Default model", model);
fields.append(modelLabel, ...optionFields(["voice"], "default"));
const inputs = [...fields.querySelectorAll("input, select")];
for (const input of inputs) input.placeholder = "not set";

const applies = (name) => (name === "model" ? modelIds().length > 1 : anyModelTakes(name));

/** A stored name stays in the list even if this gateway lacks it. */
function showModel(chosen) {
  const ids = new Set(["", ...modelIds(), chosen]);
  model.replaceChildren(...[...ids].map((id) => new Option(id || "not set", id, false, id === chosen)));
}

/** Every option as text. One that the voice leaves to the deployment is empty. */
export const optionsAsText = (options = {}) => Object.fromEntries(inputs.map(({ name }) => [name, `${options[name] ?? ""}`]));

export const readOptions = () => Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));

/** What is not sent stays as it is stored, for a model that takes it. */
export const applicable = (options) => Object.fromEntries(Object.entries(options).filter(([name]) => applies(name)));

export function showOptions(options, open) {
  showModel(options.model);
  for (const input of inputs) input.value = options[input.name];
  section.open = open || Object.values(applicable(options)).some(Boolean);
  attach();
}

function attach() {
  if (!section.open) fields.remove();
  else if (!fields.isConnected) section.append(fields);
}

section.ontoggle = attach;
showApplicable(inputs, applies);
$("model").addEventListener("input", () => {
  showModel(model.value);
  showApplicable(inputs, applies);
});
