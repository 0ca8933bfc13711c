"""The words and breaks that have been read so far, the latest of which an end tag may yet take back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from f5serve.text.markup import elements
from f5serve.text.markup.signs import BREAK, CELL, DROPPED, ROW, SECTION, TABLE
from f5serve.text.tags import Tag

# A bad tag is refused only if it is not hidden, and an item's number may depend on the items after it.
Part = str | Callable[[], Tag | str]


@dataclass
class State:
    length: int = 0  # characters written
    recent: str = ""  # the last of them, within this block
    owed: str | None = ""  # before the next words, where spaces do not count until then
    number: Part = ""  # of an item, also owed
    raised: str = ""  # digits that may be an isotope's or a fraction's
    in_row: bool = False
    in_code: bool = False


class Draft:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.now = State()

    def write(self, text: str) -> None:
        now = self.now
        if text and now.raised:
            text, now.raised = now.raised * (text[0].isalpha() or text[0] in "/⁄") + text, ""
        if now.owed is not None and (text := text.lstrip()):
            self.parts += [now.owed, now.number]
            now.owed, now.number = None, ""
        self.parts.append(text)
        now.length, now.recent = now.length + len(text), (now.recent + text)[-20:]

    def lay_out(self, name: str) -> None:
        """Break the text as the element's start or end does."""
        now = self.now
        if name in ("td", "th"):
            now.in_row, now.owed, now.recent = True, DROPPED, ""
        elif name == "br" and not now.recent.rstrip(" \n").endswith("\v"):  # two in a row end a paragraph
            self.write("\v")
        elif name in elements.BLOCKS or name == "br":
            now.in_row, now.recent = now.in_row and name not in elements.ROWS, ""
            if now.in_row and name not in elements.SECTIONS:  # a cell's first and last blocks do not break its row
                now.owed = now.owed or BREAK
            else:
                self.parts += [ROW * (name in elements.ROWS) + TABLE * (name == "table"), BREAK]
                self.parts.append(SECTION * (name in elements.SECTIONS))
                now.owed = ""

    def words_from(self, place: int) -> str | None:
        """None if a tag or a break lies among them."""
        parts = self.parts[place:]
        if any(callable(part) or part in (BREAK, SECTION) or CELL in part for part in parts):
            return None
        return "".join(map(str, parts)).replace(DROPPED, "").strip()

    def take_back(self, place: int, state: State) -> None:
        self.parts[place:], self.now = [DROPPED], replace(state)
