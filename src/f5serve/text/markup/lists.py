"""The numbers and letters of an HTML list's items."""

import re
from collections.abc import Callable
from functools import partial
from string import ascii_lowercase

from f5serve.text.markup.elements import Attributes

_LETTERED = re.compile(r"list-style[^;]*(lower|upper)-(?:alpha|latin)")


class Numbering:
    """Roman numerals are given as digits, since they are said as numbers."""

    def __init__(self, attributes: Attributes) -> None:
        styled = _LETTERED.search((attributes.get("style") or "")[:500])
        self._case = styled[1] if styled else {"a": "lower", "A": "upper"}.get(attributes.get("type") or "")
        self._step = -1 if "reversed" in attributes else 1
        self._start = _number(attributes.get("start"))
        self._items = self._since_start = 0
        self.needs_end = self._step < 0 and self._start is None  # it counts down from the number of its items

    def item(self, attributes: Attributes) -> Callable[[], str]:
        if (value := _number(attributes.get("value"))) is not None:
            self._start, self._since_start = value, 0
        self._items, self._since_start = self._items + 1, self._since_start + 1
        return partial(self._label, self._start, self._since_start - 1)

    def _label(self, start: int | None, steps: int) -> str:
        if start is None:
            start = self._items if self.needs_end else 1
        number, letters = start + steps * self._step, ""
        while self._case and number > 0:
            number, letter = divmod(number - 1, len(ascii_lowercase))
            letters = ascii_lowercase[letter] + letters
        return f"{(letters.upper() if self._case == 'upper' else letters) or number}. "


def _number(written: str | None) -> int | None:
    return int(written) if written and re.fullmatch(r" *-?\d{1,9} *", written) else None
