// Fields for the options that the gateway declares. It writes declared-options.js from those declarations.

import declared from "./declared-options.js";

const inWords = (name) => name.replaceAll("_", " ");

/** A labelled input for each option that has one of `tags`. The gateway checks the values, and says what is wrong. */
export function optionFields(tags, prefix = "") {
  return declared.filter((option) => option.tags.some((tag) => tags.includes(tag))).map((option) => field(option, prefix));
}

/** Shows only the inputs whose option `applies`. The others are disabled, and keep what they hold. */
export function showApplicable(inputs, applies) {
  for (const input of inputs) input.disabled = input.parentElement.hidden = !applies(input.name);
}

function field({ name, type, help, within }, prefix) {
  const input = Object.assign(document.createElement("input"), { name, title: help, autocapitalize: "off" });
  input.id = prefix ? `${prefix}-${name}` : name;
  if (type === "str") input.dir = "auto";
  else input.type = "number";
  if (type === "float") input.step = "any";
  if (within?.[1] > Number.MAX_SAFE_INTEGER) input.max = Number.MAX_SAFE_INTEGER; // a larger one would be rounded
  const text = `${prefix} ${inWords(name)}`.trim();
  const label = document.createElement("label");
  label.append(text[0].toUpperCase() + text.slice(1), input);
  return label;
}
