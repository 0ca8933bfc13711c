"""Remove formatting marks: emoji, invisible characters and what the reading of markup leaves behind."""

import re

from f5serve.text.alphabets import UNSPACED
from f5serve.text.markup.signs import CELL, DROPPED, GAP, OWN_ENDS, restored

_PICTURES = "\u2300-\u23ff\u2500-\u27bf\u2b00-\u2bff\u20e3\U0001f000-\U0001faff\U000e0020-\U000e007f"
# A zero-width joiner goes only with an emoji: it spells words in Persian and in the scripts of India.
_EMOJI = re.compile(f"[{_PICTURES}][{_PICTURES}\u200d]*")
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]{0,20}m|"  # a terminal's colour codes
    "[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0e\ufe0f\ufeff]"
)
_LEFT_OVER = re.compile(r"([*_~])\1+|`+")
_IN_WORD = re.compile(rf"[^\W_{UNSPACED}]{{2}}")
_GROUPS_DIGITS = re.compile(r"[\xa0\u2009\u202f](?<=\d.)(?=\d)")  # where a plain space would make two numbers
LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_PUNCTUATION = ".,;:!?。，！？"
_GAP_BEFORE_PUNCTUATION = re.compile(f" ?{GAP}[{GAP} ]*([{_PUNCTUATION}])?")
_STOP_BEFORE_END = re.compile(f"([{_PUNCTUATION} ]{{1,4}})([{OWN_ENDS}]+)")  # would put the end in the next sentence
_BORDERS = re.compile(f" ?{CELL}[{CELL} ]*")
_UNFINISHED_COLOUR = re.compile(r"\x1b(?:\[[0-9;]{0,20})?\Z|\Z")
_UP_TO_LAST_LETTER = re.compile(rf".*[^\W_{_PICTURES}]|", re.DOTALL)
# Two numbers on two lines must not become one, as "12 450" would. A group that starts with a zero is no number.
_BETWEEN_NUMBERS = re.compile(rf"(?<=\d)[ {DROPPED}]*[\n\v][\s{DROPPED}]*(?=[1-9])")
_WRAP = f"[\n{DROPPED}]"
_WRAP_WITHOUT_SPACE = rf"(?:(?<=\w-)|(?<=\w--))\n(?=\w)|(?<=[{UNSPACED}]){_WRAP}+|(?<!{_WRAP}){_WRAP}+(?=[{UNSPACED}])"


def strip_marks(text: str, *, marked_up: bool = True) -> str:
    """`text` on one line, with single spaces. Ordinary prose comes back as it is, and so does a stray mark.

    Unless it is `marked_up`, its doubled marks are all text.
    """
    text = visible(text).replace(f" {DROPPED}", GAP).replace(DROPPED, "")
    text = _EMOJI.sub(GAP, restored(_LEFT_OVER.sub(_if_text, text) if marked_up else text))
    if any(end in text for end in OWN_ENDS):
        text = _STOP_BEFORE_END.sub(r"\2\1", text)
    text = "\u202f".join(" ".join(part.split()) for part in _GROUPS_DIGITS.split(text))
    if GAP in text:
        text = _GAP_BEFORE_PUNCTUATION.sub(lambda gap: gap[1] or " ", text).strip()
    return _BORDERS.sub(_between_cells, text) if CELL in text else text


def unwrapped(text: str) -> str:
    """Lines are joined by a space, except between numbers, after a hyphen and in scripts that have no spaces."""
    if "\n" in text or "\v" in text:
        text = _BETWEEN_NUMBERS.sub(CELL, visible(text))
    if "\n" not in text:
        return text
    first, *middle, last = text.split("\n")
    lines = "\n".join([first.rstrip(), *map(str.strip, middle), last.lstrip()])
    return re.sub(_WRAP_WITHOUT_SPACE, "", lines).replace("\n", " ")


def visible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def split_settled(text: str) -> tuple[str, str]:
    """A start of `text` whose marks nothing that follows can change, and the rest.

    The start ends with a letter. The rest begins with that letter again, as a mark's neighbour.
    """
    colour = next(_UNFINISHED_COLOUR.finditer(text))
    shown = visible(text[: colour.start()])
    end = next(_UP_TO_LAST_LETTER.finditer(shown)).end()
    return shown[:end], shown[max(0, end - 1) :] + colour[0]


def has_words(text: str) -> bool:
    return bool(LETTER_OR_DIGIT.search(text))


def _if_text(marks: re.Match[str]) -> str:
    """Keep those in D**n, f*** and x ** 2. Others are rules, blanks, or the ends of emphasis."""
    run, start, end = marks[0], *marks.span()
    before, after = marks.string[max(0, start - 2) : start], marks.string[end : end + 2]
    if run[0] == "`":
        return ""
    if _IN_WORD.fullmatch(before[-1:] + after[:1]) or (run.startswith("***") and before[-1:].isalpha()):
        return run
    is_power = run == "**" and before[1:] == after[:1] == " " and _IN_WORD.fullmatch(before[:1] + after[1:])
    return run if is_power else ""


def _between_cells(borders: re.Match[str]) -> str:
    if borders.start() == 0 or borders.end() == len(borders.string):
        return ""
    return " " if borders.string[borders.start() - 1] in _PUNCTUATION else ", "
