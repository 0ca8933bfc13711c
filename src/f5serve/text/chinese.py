"""Chinese numbers to words, by WeText's grammars."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import cache
from itertools import chain

from f5serve.core.extras import needs_extra
from f5serve.text.chinese_hints import hinted
from f5serve.text.links import Edit, LinkedText

# WeText escapes quotes and backslashes, strips spaces and holds the GIL, so it sees only clauses with a digit.
_CLAUSE = re.compile(r'[^\s"\\，。；！？、](?:[^"\\，。；！？、]{0,200}[^\s"\\，。；！？、])?')
_DIGIT = re.compile(r"\d")
_STEP = 200  # characters that WeText reads in one step


def spell_numbers(sentence: str) -> str:
    return LinkedText.of(sentence).edited(chain.from_iterable(edits_in_steps(sentence))).text


def edits_in_steps(sentence: str) -> Iterator[list[Edit]]:
    """What spells out a sentence's numbers. There is one step, unless it is long and full of numbers."""
    edits, work = list[Edit](), 0
    for clause in _CLAUSE.finditer(sentence):
        if not _DIGIT.search(clause[0]):
            continue
        if work and work + len(clause[0]) > _STEP:
            yield edits
            edits, work = [], 0
        edits += _changes(clause, normalizer()(hinted(clause[0])))
        work += len(clause[0])
    yield edits


def _changes(clause: re.Match[str], spoken: str) -> Iterator[Edit]:
    """Only the characters that differ, so that the others keep their own links."""
    for kind, start, end, first, last in SequenceMatcher(None, clause[0], spoken, autojunk=False).get_opcodes():
        if kind != "equal":
            yield Edit(clause.start() + start, clause.start() + end, spoken[first:last])


@cache
def normalizer() -> Callable[[str], str]:
    with needs_extra("gateway", "Reading Chinese numbers"):
        from wetext import Normalizer
    return Normalizer(lang="zh", operator="tn").normalize
