"""Which elements hold which, since HTML lets many end without an end tag."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from f5serve.text.markup.elements import BLOCKS
from f5serve.text.markup.lists import Numbering

_DEEPEST = 50  # past which the outermost are forgotten
_CELLS = ("td", "th", "caption", "colgroup")
_GROUPS = ("thead", "tbody", "tfoot")
# The elements that a start tag ends, within the nearest holder.
_ENDED_BY: dict[str, tuple[str, ...]] = {
    "li": ("li",),
    **dict.fromkeys(("dt", "dd"), ("dt", "dd")),
    **dict.fromkeys(("rt", "rp", "rb"), ("rt", "rp")),
    "option": ("option",),
    "optgroup": ("option", "optgroup"),
    **dict.fromkeys(_CELLS, _CELLS),
    "tr": (*_CELLS, "tr"),
    **dict.fromkeys(_GROUPS, (*_CELLS, "tr", *_GROUPS)),
}
_HOLDERS = {"ul", "ol", "menu", "dl", "ruby", "select", "table", "button"}
_AFTER_PARAGRAPH = BLOCKS - {"title", "option", "button"}
END_IS_OPTIONAL = {"p"}.union(*_ENDED_BY.values())


class _Element(NamedTuple):
    name: str
    place: int
    is_holder: bool  # no start tag inside it ends what is outside
    is_sealed: bool  # like a comment: no tag inside it bears on what is outside
    numbering: Numbering | None


class Nesting:
    """The blocks that are open, each known by its place in the draft."""

    def __init__(self) -> None:
        self._open = deque[_Element](maxlen=_DEEPEST)

    def __bool__(self) -> bool:
        return bool(self._open)

    def enter(self, name: str, place: int, numbering: Numbering | None, *, is_hidden: bool, is_sealed: bool) -> None:
        is_holder = name in _HOLDERS or (is_hidden and name not in END_IS_OPTIONAL)
        if is_holder or name in BLOCKS or name in END_IS_OPTIONAL:
            self._open.append(_Element(name, place, is_holder, is_sealed, numbering))

    def leave(self, place: int) -> None:
        while self._open and self._open[-1].place >= place:
            self._open.pop()

    def ended_by_start(self, name: str) -> int | None:
        """The place of the outermost element that this start tag ends."""
        ended = {*_ENDED_BY.get(name, ()), *["p"] * (name in _AFTER_PARAGRAPH)}
        near = takewhile(lambda each: not each.is_holder, reversed(self._open))
        return min((each.place for each in near if each.name in ended), default=None)

    def place_of(self, name: str) -> int | None:
        return next((each.place for each in self._outwards() if each.name == name), None)

    def numbering(self) -> Numbering | None:
        return next((each.numbering for each in self._outwards() if each.name in ("ol", "ul", "menu")), None)

    def _outwards(self) -> Iterator[_Element]:
        for each in reversed(self._open):
            yield each
            if each.is_sealed:
                return
