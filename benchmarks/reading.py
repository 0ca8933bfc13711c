"""The reading rules against the test cases of NVIDIA/NeMo-text-processing, and the time that they take.

    python -m benchmarks.reading CHECKOUT [--language zh] [--misses]

A case counts if it matches once both sides are folded: no case, spaces or punctuation, and one of each pair of
wordings in EQUIVALENT. Many of the rest are right too, in other words, so `--misses` lists them.
"""

import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from f5serve.text import chinese, english

READERS = {"en": english.spell_numbers, "zh": chinese.spell_numbers}
EQUIVALENT = {
    r"\b(hundred|thousand|dollars?|pounds?) and\b": r"\1",
    r"\boh\b": "zero",
    r"\band a half\b": "and one half",
    "两": "二",
}
PUNCTUATION = re.compile(r"""[\s.,;:!?'’"“”`()\-–—，。；：！？、]""")  # not signs, such as $, / and %, which are words
BUSY_SENTENCE = (
    "On Jan. {day}, 2024, order AB{n}-77 for ${n}.50 weighed {n} kg, and came at 4:{day} pm, 10-{day}% late."
)
USUAL_SENTENCE = "In 2024 the firm sold {n} units at $1{day}.50 each, which was {day}% more than the year before."
PLAIN_SENTENCE = "Nobody on the deck had much to say, and I think that the gulls followed us for a mile or two."


def cases(checkout: Path, language: str) -> Iterator[tuple[str, str, list[str]]]:
    """The class, the text and its readings."""
    folder = checkout / "tests/nemo_text_processing" / language / "data_text_normalization"
    for file in sorted(folder.glob("test_cases_*.txt")):
        kind, text = file.stem.removeprefix("test_cases_"), file.read_text(encoding="utf-8")
        if kind.endswith("with_audio"):  # a text after a tilde, then a reading a line
            found = [block.splitlines() for block in f"\n{text}".split("\n~")[1:]]
        else:
            found = [line.split("~") for line in text.splitlines() if "~" in line]
        for written, *readings in found:
            yield kind, written, readings


def folded(words: str) -> str:
    words = words.lower()
    for wording, same in EQUIVALENT.items():
        words = re.sub(wording, same, words)
    return PUNCTUATION.sub("", words)


def milliseconds(read: Callable[[str], str], sentences: list[str]) -> str:
    spent = []
    for sentence in sentences:
        start = time.process_time()
        read(sentence)
        spent.append(1000 * (time.process_time() - start))
    return f"mean {statistics.mean(spent):.2f} ms, 99th percentile {statistics.quantiles(spent, n=100)[-1]:.2f} ms"


def main(checkout: Path, language: str = "en", misses: bool = False) -> None:
    read, found = READERS[language], list(cases(checkout, language))
    if not found:
        raise typer.BadParameter(f"{checkout} has no test cases for {language}")
    results: dict[str, list[bool]] = {}
    for kind, written, readings in found:
        spoken = read(written)
        results.setdefault(kind, []).append(folded(spoken) in map(folded, readings))
        if misses and not results[kind][-1]:
            print(kind, written, spoken, readings[0], sep="\t")
    results["all"] = [each for matches in results.values() for each in matches]
    for kind, matches in results.items():
        print(f"{kind:24}{sum(matches):4} of {len(matches):3}{sum(matches) / len(matches):7.1%}")
    print("CPU time a case:", milliseconds(read, [written for _, written, _ in found]))
    if language == "en":
        for count, sentence in {"no": PLAIN_SENTENCE, "four": USUAL_SENTENCE, "ten": BUSY_SENTENCE}.items():
            sentences = [sentence.format(day=11 + n % 18, n=100 + n) for n in range(500)]
            print(f"A sentence with {count} numbers:", milliseconds(read, sentences))


if __name__ == "__main__":
    typer.run(main)
