import re
from pathlib import Path

import f5serve.text

# Possessive repeats and atomic groups, which came with Python 3.11.
_LATER_SYNTAX = re.compile(r"(?:[\]})]|\\[dsw])[+*?]\+|\d\}\}?\+|\(\?>")


def test_no_pattern_needs_a_later_python_than_3_10():
    assert all(map(_LATER_SYNTAX.search, [r"\d++", "[ab]*+", "a{2,6}+", "(?>a)"]))
    sources = Path(f5serve.text.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if _LATER_SYNTAX.search(path.read_text("utf-8"))] == []
