"""English as it is read aloud. Each module holds one class of rules, and a new rule is one function in it.

Classes run in order, from the most telling context to none. A rule spells its digits, or leaves them in a plainer form
for a later one.
"""

import re

from f5serve.text.english import (
    abbreviations,
    addresses,
    arithmetic,
    capitals,
    cardinals,
    dates,
    decades,
    fractions,
    identifiers,
    measures,
    money,
    notation,
    ranges,
    roman,
    signs,
    symbols,
    telephones,
    times,
    web,
)
from f5serve.text.english.rules import Rule, Survey
from f5serve.text.links import LinkedText

HAS_NUMBER = re.compile(rf"[\d{notation.NUMBER_SIGNS}]")

_WORD_RULES = [*web.rules, *roman.rules, *symbols.rules]
_NUMBER_RULES = [
    *notation.rules,
    *dates.rules,
    *addresses.rules,
    *abbreviations.rules,
    *telephones.rules,
    *identifiers.rules,
    *arithmetic.rules,
    *ranges.rules,
    *signs.rules,
    *money.rules,
    *times.rules,
    *decades.rules,
    *measures.rules,
    *fractions.rules,
    *cardinals.rules,
]


def needs_reading(words: str) -> bool:
    """False only where `read` would change nothing, wherever in a sentence these words stood."""
    if HAS_NUMBER.search(words) or capitals.may_change(words):
        return True
    survey = Survey(LinkedText.of(words))
    return any(rule.edits(survey) for rule in _WORD_RULES)


def read(sentence: LinkedText) -> LinkedText:
    sentence = _applied(_WORD_RULES, capitals.read(sentence))
    return _applied(_NUMBER_RULES, sentence) if HAS_NUMBER.search(sentence.text) else sentence


def spell_numbers(sentence: str) -> str:
    return read(LinkedText.of(sentence)).text


def _applied(rules: list[Rule], sentence: LinkedText) -> LinkedText:
    survey = Survey(sentence)
    for rule in rules:
        if edits := rule.edits(survey):
            survey = Survey(survey.sentence.edited(edits))
    return survey.sentence
