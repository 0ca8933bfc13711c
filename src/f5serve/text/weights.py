"""How much speech a text holds in any script, counted in bytes of English. docs/pace.md gives the evidence."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from f5serve.text.alphabets import HAN

# Each script's letters, and the time that a byte of it takes, its spaces and punctuation included.
# The rest count as Latin does.
_SCRIPTS = {
    "greek": ("\u0370-\u03ff\u1f00-\u1fff", 0.50),
    "cyrillic": ("\u0400-\u052f", 0.55),
    "armenian": ("\u0531-\u058f", 0.60),
    "hebrew": ("\u0590-\u05ff", 0.77),
    "arabic": ("\u0600-\u06ff\u0750-\u077f\u08a0-\u08ff", 0.84),
    "thaana": ("\u0780-\u07bf", 0.33),
    "indic": ("\u0900-\u0b7f\u0c00-\u0cff\u0d80-\u0dff", 0.42),
    "tamil_malayalam": ("\u0b80-\u0bff\u0d00-\u0d7f", 0.37),
    "thai": ("\u0e00-\u0e7f", 0.43),
    "lao": ("\u0e80-\u0eff", 0.40),
    "tibetan": ("\u0f00-\u0fff", 0.32),
    "burmese": ("\u1000-\u109f", 0.28),
    "georgian": ("\u10a0-\u10ff", 0.39),
    "ethiopic": ("\u1200-\u139f", 0.60),
    "khmer": ("\u1780-\u17ff", 0.37),
    "kana": ("\u3041-\u309f\u30a1-\u30fa\uff66-\uff9f", 0.65),
    "hangul": ("\u1100-\u11ff\uac00-\ud7a3", 0.95),
}
_LETTERS = {name: letters for name, (letters, _) in _SCRIPTS.items()} | {"latin": f"A-Za-z{HAN}"}
_ANY = "".join(_LETTERS.values())
_NOT_LATIN = re.compile(f"[{''.join(letters for letters, _ in _SCRIPTS.values())}]")
# A run takes the spaces, digits and marks after it. A lone Greek letter is a symbol, and starts none.
_STARTS = {name: f"[{letters}]{'{2}' if name == 'greek' else ''}" for name, letters in _LETTERS.items()}
_RUN = re.compile(
    "|".join(f"(?P<{name}>{_STARTS[name]}[^{_ANY.replace(letters, '')}]*)" for name, letters in _LETTERS.items())
)
_VOWEL_POINTS = re.compile("[\u0591-\u05c7\u0640\u064b-\u0652\u0670]")  # mostly left unwritten, so they add no time
_VIETNAMESE = re.compile("[\u1ea0-\u1ef9ơưƠƯ]")
_LEAST_VIETNAMESE = (3, 0.05)  # of those letters, by count and by share, so that a name or a dish does not count


def weigh(text: str) -> dict[str, float]:
    """The speech in each script that `text` has. Chinese counts as "latin", since a byte of it takes as long."""
    weights: dict[str, float] = {}
    is_vietnamese = _is_vietnamese(text)
    for script, run in _runs(text):
        if script != "latin":
            weight = _SCRIPTS[script][1] * len(_VOWEL_POINTS.sub("", normalize("NFC", run)).encode())
        elif is_vietnamese:
            script, weight = "vietnamese", len(normalize("NFC", run))
        else:
            weight = len(run.encode())
        weights[script] = weights.get(script, 0.0) + weight
    return weights


def _runs(text: str) -> Iterator[tuple[str, str]]:
    """The whole of a text that has letters, in runs of one script."""
    if not _NOT_LATIN.search(text):
        if any(map(str.isalpha, text)):
            yield "latin", text
        return
    runs = list(_RUN.finditer(text))
    ends = [*(run.start() for run in runs[1:]), len(text)]
    for run, start, end in zip(runs, [0, *ends], ends, strict=False):
        yield str(run.lastgroup), text[start:end]


def _is_vietnamese(text: str) -> bool:
    count, share = _LEAST_VIETNAMESE
    return not text.isascii() and len(_VIETNAMESE.findall(normalize("NFC", text))) >= max(count, share * len(text))
