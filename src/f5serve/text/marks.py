"""Remove formatting marks: emoji, Markdown's inline marks and invisible characters."""

import re

_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^\s()]{1,2000}\)")
_PICTURES = "\u2300-\u23ff\u2500-\u27bf\u2b00-\u2bff\u20e3\U0001f000-\U0001faff\U000e0020-\U000e007f"
# A zero-width joiner goes only with an emoji: it spells words in Persian and in the scripts of India.
_EMOJI = re.compile(f"[{_PICTURES}][{_PICTURES}\u200d]*")
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]{0,20}m|"  # a terminal's colour codes
    "[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0e\ufe0f\ufeff]"
)
_EMPHASIS = re.compile(r"[*`_~]+")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_GAP = "\0"  # stands where an emoji was; the text's own zero bytes have gone by then
_GAP_BEFORE_PUNCTUATION = re.compile(r" ?\0[\0 ]*([.,;:!?。，！？])?")
_UNFINISHED_COLOUR = re.compile(r"\x1b(?:\[[0-9;]{0,20})?\Z|\Z")
_UNFINISHED_LINK = r"\[[^\[\]]{0,300}(?:\](?:\([^\s()]{0,2000})?)?\Z"
_LINK_OR_WORD = re.compile(rf"{_LINK.pattern}|{_UNFINISHED_LINK}|(?P<word>[^\W_{_PICTURES}]+)")


def strip_marks(text: str) -> str:
    """`text` on one line, with single spaces. Ordinary prose comes back as it is."""
    text = _LINK.sub(lambda link: link[1], _INVISIBLE.sub("", text))
    text = " ".join(_EMOJI.sub(_GAP, _EMPHASIS.sub(_unless_meant, text)).split())
    if _GAP in text:
        text = _GAP_BEFORE_PUNCTUATION.sub(lambda gap: gap[1] or " ", text).strip()
    return text


def split_settled(text: str) -> tuple[str, str]:
    """A start of `text` whose marks nothing that follows can change, and the rest.

    The start ends with a letter outside any link. The rest begins with that letter again, as a mark's neighbour.
    """
    colour = next(_UNFINISHED_COLOUR.finditer(text))
    visible = _INVISIBLE.sub("", text[: colour.start()])
    end = max((found.end() for found in _LINK_OR_WORD.finditer(visible) if found["word"]), default=0)
    return visible[:end], visible[max(0, end - 1) :] + colour[0]


def has_words(text: str) -> bool:
    return bool(_LETTER_OR_DIGIT.search(text))


def _unless_meant(mark: re.Match[str]) -> str:
    """Keep the marks in snake_case, 2 * 3 and ~5."""
    before, after = mark.string[max(0, mark.start() - 2) : mark.start()], mark.string[mark.end() : mark.end() + 2]
    meant = (
        mark[0] == "~"
        or (mark[0] == "_" and before[-1:].isalnum() and after[:1].isalnum())
        or (mark[0] == "*" and before.rstrip()[-1:].isdigit() and after.lstrip()[:1].isdigit())
    )
    return mark[0] if meant else ""
