"""The rough kinds of sound that letters stand for: enough to find a word in its audio, with no dictionary."""

import re
from collections.abc import Callable, Iterable
from unicodedata import category, normalize

from f5serve.text.weights import weigh

VOWEL, HISS, STOP, BREATH, HUM = "VSTFN"
MUTE = "E"  # a letter that may have no sound, such as a final "e"
UNKNOWN = "U"  # a letter's worth of another script, or of a number that no grammar has spelt out

# Latin, Cyrillic and Greek, without their accents.
_LETTERS = {
    VOWEL: "aeiouy аеиоуыэюяєі αεηιουω",
    HISS: "jsxz жзсцчшщџ ζξσςψ",
    STOP: "bcdgkpqt бгдкптґ κπτ",
    BREATH: "fhv вфх βγδθφχ",
    HUM: "lmnrw лмнрјљњ λμνρ",
    MUTE: "ъь",
}
_KINDS = {ord(letter): kind for kind, letters in _LETTERS.items() for letter in letters.replace(" ", "")}
_BEYOND_LATIN = {letter: kind for letter, kind in _KINDS.items() if not chr(letter).isascii()}
_SOUNDS_A_BYTE = 0.75  # of English, the unit of `weigh`
_SOUNDS_A_DIGIT = 4

# In order. Letters are in lower case, and the kinds of sound in upper.
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    ("[\u0300-\u036f']", ""),
    ("[^\x00-\x7f]+", lambda run: UNKNOWN * _count(run[0])),
    ("[0-9]", UNKNOWN * _SOUNDS_A_DIGIT),
    ("[sc]h|c(?=[eiy])|t(?=io)", "s"),
    ("[tp]h", "f"),
    (r"([aeiouy][b-df-hj-np-tv-xz]{1,3})e(?=[sd]?\b)", rf"\1{MUTE}"),
    (r"\Bgh|(?<=n)g|(?<=c)k|(?<=w)h|([a-z])(?=\1)|[aeiouyV](?=[aeiouyV])|[^a-zA-Z\n]", ""),
]
_RULES = [(re.compile(spelling), sounds) for spelling, sounds in _SPELLINGS]


def sounds_of(words: Iterable[str]) -> list[str]:
    """For each spoken word, a character for each of its sounds. One that is only punctuation has none."""
    text = normalize("NFD", "".join(word.replace("\n", " ") + "\n" for word in words).lower())
    text = text.translate(_BEYOND_LATIN)
    for spelling, sounds in _RULES:
        text = spelling.sub(sounds, text)
    return text.translate(_KINDS).splitlines()


def _count(run: str) -> int:
    if not (letters := "".join(each for each in run if category(each)[0] in "LMN")):
        return 0
    weight = sum(weigh(letters).values()) * _SOUNDS_A_BYTE
    return round(weight + _SOUNDS_A_DIGIT * sum(map(str.isdigit, letters))) or int(any(map(str.isalnum, letters)))
