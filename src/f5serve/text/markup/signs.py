"""What one stage tells the next within the text itself. These are Unicode's noncharacters, which are for such use."""

import re

BREAK = "\ufdd0"  # between paragraphs
SECTION = "\ufdd1"  # at the end of a paragraph it is an underline, which belongs before it
CELL = "\ufdd2"  # a border of a table's cell
DROPPED = "\ufdd3"  # where markup was
GAP = "\ufdd4"  # a space, except before punctuation
MORE = "\ufdd5"  # stands for text that is yet to come, or whose reading depends on that
EARLIER = "\ufdd6"  # stands for the start of a block that was cut
BULLET = "\ufdd7"  # follows a dash that was written as •
ROW = "\ufdd8"  # the end of a table's row
TABLE = "\ufdd9"  # between one table's cells and the next one's
TICKED = "\ufdda"  # in a task that is done
SPELT = "\ufddb"  # before each letter and digit in <spell>
OWN_STARTS, OWN_ENDS = "\ufde7\ufde8\ufde9\ufdea", "\ufdeb\ufdec\ufded\ufdee"  # of the model's own elements

_MARKS, _STAND_INS = "*_[|~$\\", "\ufde0\ufde1\ufde2\ufde3\ufde4\ufde5\ufde6"
_HIDE, _SHOW = str.maketrans(_MARKS, _STAND_INS), str.maketrans(_STAND_INS, _MARKS)
_STAND_IN = re.compile(f"[{_STAND_INS}]")
_SIGN = re.compile("[\ufdd0-\ufdef]")


def literal(text: str) -> str:
    """`text` in a form that no later stage takes for markup."""
    return text.translate(_HIDE)


def restored(text: str) -> str:
    return text.translate(_SHOW) if _STAND_IN.search(text) else text


def without_signs(text: str) -> str:
    return text if text.isascii() else _SIGN.sub("", text)
