// A file is taken anywhere on the page, since a near miss would otherwise open it and lose what was typed.

import { $ } from "./dom.js";

const carriesFile = (event) => event.dataTransfer.types.includes("Files");

export function onDrop(take) {
  document.ondragover = (event) => {
    if (!carriesFile(event)) return;
    event.preventDefault();
    $("drop").classList.add("over");
  };
  document.ondragleave = () => $("drop").classList.remove("over");
  document.ondrop = (event) => {
    if (!carriesFile(event)) return;
    event.preventDefault();
    $("drop").classList.remove("over");
    take(event.dataTransfer.files[0]);
  };
}
