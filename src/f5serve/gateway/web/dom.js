// Small helpers over the page. Users' text is only ever set as textContent or a field's value.

export const $ = (id) => document.getElementById(id);

/** An event handler that shows what `action` throws in the element `errorId`. */
export function reporting(errorId, action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    $(errorId).textContent = "";
    try {
      await action(event);
    } catch (error) {
      if (error.name !== "AbortError") $(errorId).textContent = error.message;
    }
  };
}
