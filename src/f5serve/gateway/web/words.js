// Shows the words of a speech, and marks the one that is being heard.

const UNSPACED = /[\p{sc=Han}\u3001-\u30ff\uff01-\uff9f]/u;

export class Words {
  #words = []; // each with its `text`, `start`, `end` and `element`
  #input = "";
  #marked;

  /** `box` is no live region, since a screen reader would talk over the speech. */
  constructor(box) {
    this.box = box;
  }

  /** `input` is the text that was sent, which shows where there are spaces. */
  clear(input) {
    this.#input = input;
    this.#words = [];
    this.#marked = undefined;
    this.box.replaceChildren();
  }

  add(words) {
    for (const word of words) {
      const element = Object.assign(document.createElement("span"), { textContent: word.text });
      if (this.#words.length && this.#isSpaced(this.#words.at(-1).text, word.text)) this.box.append(" ");
      this.box.append(element);
      this.#words.push({ ...word, element });
    }
  }

  /** `seconds` is null while nothing plays. */
  mark(seconds) {
    const heard = seconds === null ? undefined : this.#words.find(({ start, end }) => start <= seconds && seconds < end);
    if (heard === this.#marked) return;
    this.#marked?.element.removeAttribute("aria-current");
    this.#marked = heard;
    if (!heard) return;
    heard.element.setAttribute("aria-current", "true");
    // Only the box scrolls, so that the page stays where its reader put it.
    const { offsetTop, offsetHeight } = heard.element;
    const { scrollTop, clientHeight } = this.box;
    if (offsetTop < scrollTop || offsetTop + offsetHeight > scrollTop + clientHeight) {
      this.box.scrollTop = offsetTop - clientHeight / 4;
    }
  }

  /** Where a tag or a formatting mark stood between two words, their scripts decide. */
  #isSpaced(before, after) {
    if (this.#input.includes(`${before} ${after}`)) return true;
    if (this.#input.includes(before + after)) return false;
    return !UNSPACED.test([...before].at(-1)) && !UNSPACED.test([...after][0]);
  }
}
