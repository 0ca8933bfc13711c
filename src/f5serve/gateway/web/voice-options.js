// The fields for a voice's default options. They are in the form only while their section is open, since a browser
// refuses to submit, without a word, when a field that it cannot show is wrong.

import { $ } from "./dom.js";
import { anyModelTakes } from "./models.js";
import { optionFields, showApplicable } from "./options.js";

const section = $("voice-options");
const fields = Object.assign(document.createElement("div"), { className: "options" });
fields.append(...optionFields(["voice"], "default"));
const inputs = [...fields.querySelectorAll("input")];
for (const input of inputs) input.placeholder = "not set";

/** Every option as text. One that the voice leaves to the deployment is empty. */
export const optionsAsText = (options = {}) => Object.fromEntries(inputs.map(({ name }) => [name, `${options[name] ?? ""}`]));

export const readOptions = () => Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));

/** What is not sent stays as it is stored, for a model that takes it. */
export const applicable = (options) => Object.fromEntries(Object.entries(options).filter(([name]) => anyModelTakes(name)));

export function showOptions(options, open) {
  for (const input of inputs) input.value = options[input.name];
  section.open = open || Object.values(applicable(options)).some(Boolean);
  attach();
}

function attach() {
  if (!section.open) fields.remove();
  else if (!fields.isConnected) section.append(fields);
}

section.ontoggle = attach;
showApplicable(inputs, anyModelTakes);
$("model").addEventListener("input", () => showApplicable(inputs, anyModelTakes));
