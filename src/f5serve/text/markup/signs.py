"""What one stage tells the next within the text itself. These are Unicode's noncharacters, which are for such use."""

import re

TAG = "\ufdd0"  # the next of the tags that were found; no stage may lose one
DROPPED = "\ufdd1"  # where markup was
GAP = "\ufdd2"  # a space, except before punctuation
CELL = "\ufdd3"  # a border of a table's cell
SECTION = "\ufdd4"
FENCE = "\ufdd5"

_MARKS, _STAND_INS = "*_[]|&", "\ufdd6\ufdd7\ufdd8\ufdd9\ufdda\ufddb"
_HIDE, _SHOW = str.maketrans(_MARKS, _STAND_INS), str.maketrans(_STAND_INS, _MARKS)
_STAND_IN = re.compile(f"[{_STAND_INS}]")
_SIGN = re.compile("[\ufdd0-\ufddb]")


def literal(text: str) -> str:
    """`text` in a form that no later stage takes for markup."""
    return text.translate(_HIDE)


def restored(text: str) -> str:
    return text.translate(_SHOW) if _STAND_IN.search(text) else text


def without_signs(text: str) -> str:
    return text if text.isascii() else _SIGN.sub("", text)
