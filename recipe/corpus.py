"""Collect English sentences and their Piper phoneme ids, from Debian's wordnet-base and fortunes packages."""

import json
import random
import re
from pathlib import Path

import typer
from piper import PiperVoice

FORTUNES = (
    *("fortunes", "wisdom", "literature", "people", "work", "science"),
    *("love", "kids", "food", "pets", "education", "platitudes"),
)
COUNT, MOST_EXAMPLES = 64_000, 36_000


def plain_sentences(texts: set[str]) -> list[str]:
    """Those with no digits, acronyms or odd punctuation, shuffled."""
    plain = (text for text in texts if re.fullmatch(r"[A-Za-z][A-Za-z ,'-]{2,150}[.!?]?", text))
    kept = sorted(text for text in plain if not re.search(r"[A-Z]{2}|--", text))
    random.shuffle(kept)
    return [text[0].upper() + text[1:] + ("" if text[-1] in ".!?" else ".") for text in kept]


def sentences(share: Path) -> list[str]:
    examples, glosses, prose = set(), set(), set()
    for path in (share / "wordnet").glob("data.*"):
        for line in path.read_text().splitlines():
            gloss = line.partition(" | ")[2]
            examples.update(re.findall(r'"([^"]+)"', gloss))
            glosses.add(gloss.split(";")[0].strip())
    for name in FORTUNES:
        unsigned = re.sub(r"\n\s*--.*", "", (share / "games/fortunes" / name).read_text(errors="ignore"))
        for entry in unsigned.split("\n%\n"):
            prose.update(re.split(r"(?<=[.!?]) ", " ".join(entry.split())))
    chosen = (plain_sentences(prose) + plain_sentences(examples)[:MOST_EXAMPLES] + plain_sentences(glosses))[:COUNT]
    random.shuffle(chosen)
    return chosen


def main(piper_voice: Path, corpus: Path, share: Path = Path("/usr/share")) -> None:
    random.seed(0)
    voice, rows = PiperVoice.load(piper_voice), []
    for text in sentences(share):
        phonemes = [phoneme for part in voice.phonemize(text) for phoneme in part]
        rows.append((text, voice.phonemes_to_ids(phonemes)[2:-1:2]))  # without the start, the end and blanks
    corpus.write_text(json.dumps(rows, separators=(",", ":")))


if __name__ == "__main__":
    typer.run(main)
