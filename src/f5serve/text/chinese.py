"""Chinese numbers to words, by WeText's grammars."""

import re
from collections.abc import Callable
from functools import cache

from f5serve.core.extras import needs_extra

# WeText escapes quotes and backslashes, strips spaces and holds the GIL, so it sees only clauses with a digit.
_CLAUSE = re.compile(r'[^\s"\\，。；！？、](?:[^"\\，。；！？、]{0,200}[^\s"\\，。；！？、])?')
_DIGIT = re.compile(r"\d")


def spell_numbers(sentence: str) -> str:
    return _CLAUSE.sub(lambda clause: normalizer()(clause[0]) if _DIGIT.search(clause[0]) else clause[0], sentence)


@cache
def normalizer() -> Callable[[str], str]:
    with needs_extra("gateway", "Reading Chinese numbers"):
        from wetext import Normalizer
    return Normalizer(lang="zh", operator="tn").normalize
