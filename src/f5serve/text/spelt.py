"""Text in <spell>, which is said a character at a time and stays as it was written."""

import re

from f5serve.text.links import LinkedText
from f5serve.text.markup.signs import SPELT

_CHARACTER = re.compile(r"[^\W_]")
_CODE = re.compile(r"[\w ()+#-]*[.,!?]?")
_MARKED = re.compile(f"{SPELT}(.)(-?(?={SPELT})|(?= {SPELT}))?")


def marked(text: str) -> str:
    """One with other marks, such as an address or a decimal, is better read by its own rules."""
    text = text.replace(SPELT, "")
    return _CHARACTER.sub(f"{SPELT}\\g<0>", text) if _CODE.fullmatch(text) else text


def spelt_out(sentence: LinkedText) -> LinkedText:
    """Commas keep the characters from being read together, as a number or a unit."""
    return sentence.sub(_MARKED, _said)


def _said(character: re.Match[str]) -> str:
    is_before_space = character.string.startswith(" ", character.end())
    return character[1].upper() + ("" if character[2] is None else "," if is_before_space else ", ")
