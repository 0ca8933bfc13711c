"""Chinese numbers to words, by WeText's grammars."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from f5serve.core.extras import needs_extra

# WeText escapes quotes and backslashes, strips spaces and holds the GIL, so it sees only clauses with a digit.
_CLAUSE = re.compile(r'[^\s"\\，。；！？、](?:[^"\\，。；！？、]{0,200}[^\s"\\，。；！？、])?')
_DIGIT = re.compile(r"\d")
_STEP = 200  # characters that WeText reads for one part


def spell_numbers(sentence: str) -> str:
    return "".join(spelt_in_steps(sentence))


def spelt_in_steps(sentence: str) -> Iterator[str]:
    """Parts that add up to the spoken sentence. There is only one, unless it is long and full of numbers."""
    part, end, work = "", 0, 0
    for clause in _CLAUSE.finditer(sentence):
        if not _DIGIT.search(clause[0]):
            continue
        if work and work + len(clause[0]) > _STEP:
            yield part
            part, work = "", 0
        part += sentence[end : clause.start()] + normalizer()(clause[0])
        end, work = clause.end(), work + len(clause[0])
    yield part + sentence[end:]


@cache
def normalizer() -> Callable[[str], str]:
    with needs_extra("gateway", "Reading Chinese numbers"):
        from wetext import Normalizer
    return Normalizer(lang="zh", operator="tn").normalize
