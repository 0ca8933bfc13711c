"""Find a text's paragraphs, undoing hard wrapping."""

import re
from collections.abc import Iterator

from f5serve.text.alphabets import UNSPACED
from f5serve.text.marks import has_words, strip_marks

_LINE = re.compile(r"([^\r\n\f\u2029]*)(\r\n?|[\n\f\u2029]|\Z)")
_HEADING = re.compile(r"#{1,6}\s+")
_ITEM = re.compile(r"[-*+•]\s+(?:\[[ xX]\]\s+)?|(?=\d{1,3}[.)]\s)")  # an item's number is spoken
_QUOTED = re.compile(r"(?:>\s*)+(?!\d)")
_FENCE = re.compile(r"(?:```|~~~)\w*")
_WRAPPED_WITHOUT_SPACE = re.compile(rf"\w--?\n\w|[{UNSPACED}]\n|\n[{UNSPACED}]")
_LINES_A_STEP = 500


def paragraphs(text: str) -> Iterator[str]:
    """Each paragraph that has words, without its marks. A Markdown heading or list item counts as one."""
    return filter(None, paragraphs_in_steps(text))


def paragraphs_in_steps(text: str) -> Iterator[str]:
    """The same, with "" every few hundred lines, so that the caller never waits long for the next item."""
    for lines in _blocks(text):
        if lines is None:
            yield ""
        elif lines and has_words(paragraph := strip_marks("".join(lines))):
            yield paragraph


def _blocks(text: str) -> Iterator[list[str] | None]:
    """Each block's lines, with the spaces that join them, and None after each step."""
    lines: list[str] = []
    above, in_list = "", False
    for number, match in enumerate(_LINE.finditer(text), 1):
        if number % _LINES_A_STEP == 0:
            yield None
        line = _without(_QUOTED, match[1].strip())
        heading, item = _HEADING.match(line), _ITEM.match(line)
        # Wrapping can put a dash or a number at the start of any line, so a list needs an introduction.
        starts_item = bool(item) and (in_list or not lines or above.endswith((":", "：")))
        blank = not line or _FENCE.fullmatch(line)
        indented = match[1].startswith("\u3000")  # as Chinese and Japanese books mark a paragraph
        if blank or heading or starts_item or indented:
            yield lines
            lines, in_list = [], starts_item
        if not blank:
            line = _without(_ITEM if starts_item else _HEADING, line)
            spaced = lines and not _WRAPPED_WITHOUT_SPACE.search(f"{above[-3:]}\n{line[:1]}")
            lines.append(f" {line}" if spaced else line)
            above = line
        if heading or match[2] in ("\f", "\u2029"):
            yield lines
            lines = []
    yield lines


def _without(prefix: re.Pattern[str], line: str) -> str:
    match = prefix.match(line)
    return line[match.end() :] if match else line
