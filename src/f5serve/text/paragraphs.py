"""Find a text's paragraphs, undoing hard wrapping."""

import re
from collections.abc import Iterable, Iterator

from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal
from f5serve.text.marks import has_words, split_settled, strip_marks

_LINE = re.compile(r"([^\r\n\f\u2029]*)(\r\n?|[\n\f\u2029]|\Z)")
_HEADING = re.compile(r"#{1,6}\s+")
_ITEM = re.compile(r"[-*+•]\s+(?:\[[ xX]\]\s+)?|(?=\d{1,3}[.)]\s)")  # an item's number is spoken
_QUOTED = re.compile(r"(?:>\s*)+(?!\d)")
_FENCE = re.compile(r"(?:```|~~~)\w*")
_WRAPPED_WITHOUT_SPACE = re.compile(rf"\w--?\n\w|[{UNSPACED}]\n|\n[{UNSPACED}]")
_LETTER = re.compile(r"(?<!\[)[^\W\d_]")  # but not the x of a ticked box
_LINE_START = 200  # characters, in which a line that is still arriving must show what kind it is
_LINES_A_STEP = 500


def paragraphs(text: str) -> Iterator[str]:
    """Each paragraph that has words, without its marks. A Markdown heading or list item counts as one."""
    return (part for part in paragraph_parts([text]) if part and isinstance(part, str))


def paragraph_parts(pieces: Iterable[str | Signal]) -> Iterator[str | Signal]:
    """The same, each followed by END. Before a WAIT comes as much of an unfinished paragraph as is settled.

    "" comes every few hundred lines, so that the caller never waits long for the next item.
    """
    held, repeated, retry_at = "", 0, 0
    for part in _blocks(pieces):
        if part is Signal.END:
            if has_words(rest := strip_marks(held)):
                yield from (rest[repeated:], part)
            held, repeated, retry_at = "", 0, 0
        elif part is Signal.WAIT:
            if len(held) > retry_at:
                settled, held = split_settled(held)
                retry_at = len(held) + len(held) // 64  # so that what stays unsettled is not scanned for every piece
                if settled:
                    yield strip_marks(settled)[repeated:]
                    repeated = 1
            yield part
        elif part:
            held += part
        else:
            yield part


def _blocks(pieces: Iterable[str | Signal]) -> Iterator[str | Signal]:
    """Each block's lines, with the spaces that join them, and then END."""
    lines = _lines(pieces)
    above, in_block, in_list = "", False, False
    for number, (written, end) in enumerate(lines, 1):
        if number % _LINES_A_STEP == 0:
            yield ""
        while not (end or _shows_its_kind(written[:_LINE_START])):
            yield Signal.WAIT
            more, end = next(lines)
            written += more
        line = _without(_QUOTED, written.lstrip())
        heading, item = _HEADING.match(line), _ITEM.match(line)
        # Wrapping can put a dash or a number at the start of any line, so a list needs an introduction.
        starts_item = bool(item) and (in_list or not in_block or above.endswith((":", "：")))
        blank = not line or _FENCE.fullmatch(line)
        indented = written.startswith("\u3000")  # as Chinese and Japanese books mark a paragraph
        if blank or heading or starts_item or indented:
            yield Signal.END
            in_block, in_list = False, starts_item
        if not blank:
            line = _without(_ITEM if starts_item else _HEADING, line)
            spaced = in_block and not _WRAPPED_WITHOUT_SPACE.search(f"{above}\n{line[:1]}")
            yield f" {line}" if spaced else line
            above, in_block = line[-3:], True
        while not end:
            yield Signal.WAIT
            more, end = next(lines)
            yield more
            above = (above + more)[-3:]
        if heading or end in ("\f", "\u2029"):
            yield Signal.END
            in_block = False
    yield Signal.END


def _lines(pieces: Iterable[str | Signal]) -> Iterator[tuple[str, str]]:
    """Each line, less its last spaces, and its end. For a WAIT comes what has arrived of a line, with no end."""
    line, spaces, after_return = "", "", False
    for piece in pieces:
        if isinstance(piece, Signal):
            yield line, ""
            line = ""
            continue
        for match in _LINE.finditer(piece, after_return and piece.startswith("\n")):
            if words := match[1].rstrip():
                line, spaces = line + spaces + words, ""
            spaces += match[1][len(words) :]
            if match[2]:
                yield line, match[2]
                line = spaces = ""
        after_return = piece.endswith("\r")
    yield line, "\n"


def _shows_its_kind(start: str) -> bool:
    """Whether a line is known to be a heading, an item or prose, however it goes on."""
    return bool(_LETTER.search(start)) and not _FENCE.fullmatch(_without(_QUOTED, start.strip()))


def _without(prefix: re.Pattern[str], line: str) -> str:
    match = prefix.match(line)
    return line[match.end() :] if match else line
