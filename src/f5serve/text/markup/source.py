"""A text before it is parsed: its line ends, its embedded files, and what it opens with."""

import re
from collections.abc import Generator, Iterable, Iterator

from f5serve.text.feed import Signal
from f5serve.text.markup.signs import without_signs

_STEP = 1_000  # characters
_LONGEST_OPENING = 10_000
_EMBEDDED_FILE = re.compile(r"""((?:\]\(|\]: |=["'])data:)[^\s"'()<>]*""")
_PAGES = ("<!doctype", "<html", "<?xml")
_ENTRIES = r"""(---|\+\+\+) *\n((?:(?:["']?\w[\w .-]{0,40}["']?(?::(?=\s)| ?=)|[ \t#\[\]}]|- ).*\n|\n)*)"""
_FRONT_MATTER = re.compile(rf"{_ENTRIES}(?:\1|\.\.\.) *\n")
_UNFINISHED = re.compile(rf"{_ENTRIES}.*|[-+]{{0,3}} *")
_KEY = re.compile(r"""^["']?(?:[a-z][\w.-]*|Title|Author|Date|Tags)["']? *[:=]""", re.MULTILINE)  # not "Ann: Hello"


def in_steps(pieces: Iterable[str | Signal]) -> Iterator[str | Signal]:
    """Short slices with "" between them, and a line feed last."""
    behind = ""
    for piece in pieces:
        if isinstance(piece, Signal):
            yield piece
            continue
        for start in range(0, len(piece), _STEP):
            text = _EMBEDDED_FILE.sub(r"\1", behind + without_signs(piece[start : start + _STEP]))
            step, behind = text[len(behind) :].removeprefix("\n" * behind.endswith("\r")), text[-8:]
            yield from [""] * bool(start)
            yield from filter(None, [re.sub("\r\n?", "\n", step).replace("\u2029", "\f")])
    yield "\n"


def opening(steps: Iterator[str | Signal]) -> Generator[str | Signal, None, tuple[str, bool]]:
    """Enough of the text to show whether it is a whole page, less any YAML or TOML front matter."""
    text = ""
    for step in steps:
        if isinstance(step, Signal) or not step:
            yield step
            continue
        text = (text + step).lstrip("\ufeff\n ")
        if found := front_matter(text):
            return text[found.end() :], False
        may_be_page = any(start.startswith(text.lower()) for start in _PAGES)
        if len(text) >= _LONGEST_OPENING or not (may_be_page or _UNFINISHED.fullmatch(text)):
            break
    return text, is_page(text)


def front_matter(text: str) -> re.Match[str] | None:
    """Its groups are the fence, which is --- for YAML and +++ for TOML, and the entries."""
    found = _FRONT_MATTER.match(text, 0, _LONGEST_OPENING)
    return found if found and _KEY.search(found[2]) else None


def is_page(text: str) -> bool:
    return text[:_STEP].lower().startswith(_PAGES)
