"""What each start and end tag does to the draft."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from f5serve.text.markup import elements, formulas
from f5serve.text.markup.draft import Draft, State
from f5serve.text.markup.elements import COMMENT, Attributes
from f5serve.text.markup.formulas import MATHML
from f5serve.text.markup.lists import Numbering
from f5serve.text.markup.nesting import END_IS_OPTIONAL, Nesting
from f5serve.text.markup.signs import BREAK, CELL, DROPPED, GAP, TICKED, restored
from f5serve.text.spelt import marked
from f5serve.text.tags import Tag

REACH = 500  # characters, within which an end tag must show that a bare tag is more than a mention
_HIDDEN_REACH = 2_000
_MOST_OPEN = 50
_REWRITTEN = {"sup", "spell", *MATHML}


@dataclass
class _Open:
    """An element whose end will change what has been written since its start."""

    name: str
    attributes: Attributes
    is_hidden: bool
    is_sure: bool  # to be more than a mention
    until: float  # the length of text at which it is given up
    before: State  # of the draft
    place: int  # the number of parts before it
    tag: int  # the place of its start tag, which follows any break or number that was owed


class Builder:
    def __init__(self, draft: Draft, is_page: bool) -> None:
        self._draft, self._nesting = draft, Nesting()
        self._is_page, self._is_ssml = is_page, False
        self._open: list[_Open] = []
        self._given = 0  # parts
        self._block_ends: list[int] = []  # the places of Markdown's, and of the text's end
        self._last_start = ""

    def settled(self) -> Iterator[str | Tag]:
        parts = self._draft.parts
        start, self._given = self._given, next((each.place for each in self._still_open()), len(parts))
        return (part if isinstance(part, str) else part() for part in parts[start : self._given] if part)

    def close(self) -> None:
        """What is never closed is spoken, unless it needs no end tag, or is reasoning cut off before its answer."""
        parts = self._draft.parts
        for each in reversed(self._still_open()):
            if each.name in elements.THOUGHTS and not each.before.length:
                del parts[each.place :]
            elif each.is_hidden and each.is_sure and each.name in END_IS_OPTIONAL:
                end = next(place for place in self._block_ends if place > each.tag)
                parts[each.place : end] = [""] * (end - each.place)
        self._open.clear()
        parts.append(BREAK)

    def start_tag(self, name: str, attributes: Attributes, written: str, *, is_empty: bool) -> None:
        self._end_from(self._nesting.ended_by_start(name))
        if not is_empty:
            self._start(name, attributes, written)
            return
        if attributes.get("type") == "checkbox" and self._last_start == "li":
            self._draft.parts.append(TICKED * ("checked" in attributes))
        elif attributes.get("type") == "checkbox" and self._draft.now.in_row:
            self._draft.write("✓" if "checked" in attributes else "☐")
        self._draft.parts.append(GAP if name in MATHML else CELL if name in ("td", "th") else DROPPED)
        self._draft.lay_out(name)

    def end_tag(self, name: str) -> None:
        if (place := self._nesting.place_of(name)) is not None:
            self._end_from(place + 1)
            self._nesting.leave(place)
        self._draft.now.in_code &= name not in ("code", "pre")
        if not self.end(name):
            self._draft.parts.append(DROPPED)
            self._draft.lay_out("p" if name in elements.THOUGHTS else name)

    def end_block(self) -> None:
        self._block_ends.append(len(self._draft.parts))
        self._draft.lay_out("p")

    def _start(self, name: str, attributes: Attributes, written: str) -> None:
        """A bare tag may be a mere mention, so it is written as text until its end tag comes."""
        self._last_start, self._is_ssml, draft = name, self._is_ssml or name == "speak", self._draft
        if name == "body":
            self.end("head")
        if name == "sub" and draft.now.recent[-1:].isdigit():
            draft.write(GAP)
        starts_line = not draft.now.recent.rpartition("\n")[2].strip()
        is_sure = self._is_page or bool(attributes) or elements.needs_no_end(name, starts_line=starts_line)
        is_sure |= name in END_IS_OPTIONAL and bool(self._nesting)
        is_hidden, is_rewritten = self._is_hidden(name, attributes), name in _REWRITTEN
        is_nested = any(each.name == name and each.is_hidden for each in self._still_open())
        numbering = Numbering(attributes) if name == "ol" else None
        is_awaited = is_nested or bool(numbering and numbering.needs_end)
        has_no_limit = (is_sure or (starts_line and name != "s") or name == COMMENT) if is_hidden else is_awaited
        reach = math.inf if has_no_limit else _HIDDEN_REACH if is_hidden or name in MATHML else REACH

        before, place = replace(draft.now), len(draft.parts)
        if not is_sure or is_rewritten:
            draft.write(DROPPED if is_sure else written)
        else:
            draft.parts.append(DROPPED)
        if (is_hidden or is_awaited or is_rewritten or not is_sure) and len(self._open) < _MOST_OPEN:
            until, tag = before.length + reach, len(draft.parts) - 1
            self._open.append(_Open(name, attributes, is_hidden, is_sure, until, before, place, tag))
        if name == "li" and not is_hidden and (numbers := self._nesting.numbering()):
            draft.now.number = numbers.item(attributes)
        is_sealed = is_hidden and has_no_limit and name in elements.SEALED
        self._nesting.enter(name, place, numbering, is_hidden=is_hidden, is_sealed=is_sealed)
        draft.now.in_code |= name in ("code", "pre")
        if is_sure and not is_hidden:
            draft.parts.append(CELL * (name in ("td", "th")))
            draft.lay_out(name)

    def _is_hidden(self, name: str, attributes: Attributes) -> bool:
        if name in formulas.UNSHOWN_MATHML and any(each.name in MATHML for each in self._open):
            return True
        if self._is_ssml and name in ("s", "audio"):  # a sentence, and the words to say in place of a sound
            return False
        return elements.is_hidden(name, attributes) or (name == "title" and self._is_page)

    def _end_from(self, place: int | None) -> None:
        """End the elements from `place` on, whose end tags were left out."""
        if place is None:
            return
        self._nesting.leave(place)
        ended = [each for each in self._still_open() if each.place >= place and each.is_sure]
        self._open = [each for each in self._open if each.place < place or not each.is_sure]
        if hidden := next((each for each in ended if each.is_hidden), None):
            self._take_back(hidden)

    def end(self, name: str) -> bool:
        """Close an open element, and say whether that took its content back."""
        if not (found := [each for each in self._still_open() if each.name == name]):
            return False
        element, draft = found[0 if name in elements.UNSPOKEN else -1], self._draft
        self._open.remove(element)
        if name == "s" and not (element.attributes or element.before.length) and elements.is_sentence(draft.now.recent):
            self._is_ssml, element.is_hidden = True, False  # SSML with no <speak>, or a language model's own marks
        if element.is_hidden:
            self._take_back(element)
            return True
        if name not in _REWRITTEN or (words := draft.words_from(element.tag + 1)) is None:
            draft.now.recent = draft.now.recent.replace(str(draft.parts[element.tag]), "")
            draft.parts[element.tag] = BREAK if name in elements.BLOCKS and not draft.now.in_row else ""
            return False
        self._take_back(element)
        before = restored(draft.now.recent)
        if name == "spell":
            draft.write(marked(words))
        elif name == "sup":
            draft.write(formulas.superscript(words, before, is_link=self._last_start == "a"))
            draft.now.raised = words if words.isdigit() and not before[-1:].strip() else ""
        else:
            gap = GAP if name != "math" or before[-1:].isdigit() else ""
            draft.write(gap + formulas.mathml(name, element.attributes, words))
        return True

    def _take_back(self, element: _Open) -> None:
        self._open = [each for each in self._open if each.place < element.place]
        self._nesting.leave(element.place)
        self._draft.take_back(element.place, element.before)
        while self._block_ends and self._block_ends[-1] > element.place:
            self._block_ends.pop()

    def _still_open(self) -> list[_Open]:
        self._open = [each for each in self._open if self._draft.now.length <= each.until]
        return self._open
