// Small helpers over the page. Users' text is only ever set as textContent or a field's value.

export const $ = (id) => document.getElementById(id);

/** Screen readers announce every write to a live region, so the same text is not written twice. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Scrolls no further than is needed, and again once the changes that come with it have moved the layout. */
export function reveal(element) {
  const scroll = () => element.scrollIntoView({ block: "nearest" });
  scroll();
  requestAnimationFrame(scroll);
}

export function inView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}
