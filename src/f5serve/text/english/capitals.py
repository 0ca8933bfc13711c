"""Words in capitals, which the model would spell out, are put in ordinary case. Abbreviations stay."""

import re
from collections.abc import Iterator

from f5serve.text.english import roman
from f5serve.text.english.rules import Match, after, before
from f5serve.text.english.vocabulary import ACRONYMS, COMMON, SHORT, TWO_FACED
from f5serve.text.links import Edit, LinkedText

_CAPITAL = "[A-ZÀ-ÖØ-Þ]"
_TWO_CAPITALS = re.compile(rf"{_CAPITAL}['’]?{_CAPITAL}")
_WORD = re.compile(rf"(?<![\w&])(?<!\w['’]){_CAPITAL}+(?:['’]{_CAPITAL}+)?(?![\w&]|-\d)")
_GAP = re.compile(r"""[-–— ,:;"“”'‘’()&/$€£%\d]{1,16}""")
_ENDING = re.compile(r".{3,}(?:ING|[TS]IONS?|MENTS?|NESS|ABLE|IBLE|OUS|FUL|LESS|LY|ED|[AE]NT|[AE]NCE|IVE|ITY|URES?)")
_SAYABLE = re.compile(
    r"(?:[^AEIOUY]?|[BCFGPS]L|[BCDFGPTW]R|[CPSTW]H|S[CKMNPQTW]|[DT]W|KN|GH|GN|PS|RH|S[CPT]R|SPL|[CST]HR|SCH|MC.)"
    r"(?:[AEIOUY]{1,3}(?:[^AEIOUY]{1,5}|$))+"
)
_UNSAYABLE_END = re.compile(r"(?:[BCDFGPTVZ][BDGMNPRVZ]|[^AEIOUYLRNSC]C|[^AEIOUYLRW]L|[^AEIOUYLRMF]F|AA|II|[JQ])$")


def may_change(text: str) -> bool:
    """Whether some neighbour could make one of these a word or a numeral."""
    words = _WORD.findall(text) if _TWO_CAPITALS.search(text) else ()
    return any(word[1:] and (_may_be_a_word(word) or re.fullmatch("[IVX]+|[XL][IVXL]+", word)) for word in words)


def read(sentence: LinkedText) -> LinkedText:
    if not _TWO_CAPITALS.search(sentence.text):
        return sentence
    return sentence.edited(
        Edit(*word.span(), _in_ordinary_case(word))
        for run in _runs(sentence.text)
        for word in _words_among(run)
        if sentence.is_as_written(*word.span())
    )


def _runs(text: str) -> Iterator[list[Match]]:
    """Words in capitals with no others between them."""
    run: list[Match] = []
    for word in _WORD.finditer(text):
        if run and not _GAP.fullmatch(text, run[-1].end(), word.start()):
            yield run
            run = []
        run.append(word)
    yield run


def _words_among(run: list[Match]) -> list[Match]:
    """One sure word, or two likely ones side by side, show that a run is no row of abbreviations."""
    words = [word for word in run if word[0][1:] and _may_be_a_word(word[0]) and not _is_abbreviation_here(word)]
    likely = [word for word in words if word[0] not in TWO_FACED]
    has_company = len(likely) + sum(word[0] in ("I", "A") or word[0] in TWO_FACED for word in run) > 1
    is_shouted = any(_is_surely_a_word(word[0]) for word in words) or any(
        after(word, r" (?:II|III|IV|VI*|IX|X[IVX]+)\b") for word in likely
    )
    if not is_shouted and not (has_company and _are_neighbours(run)):
        return []
    articles = [word for word in run[1:-1] if word[0] == "A" and after(word, " ") and not _follows_a_label(word)]
    return sorted(words + articles, key=lambda word: word.start())


def _are_neighbours(run: list[Match]) -> bool:
    """Whether two that may be words, or three if all may be abbreviations too, have only spaces between them."""
    score = 0
    for word in run:
        worth = 2 if word[0] in TWO_FACED or word[0] in ("I", "A") else 3 if _may_be_a_word(word[0]) else 0
        score = score * bool(before(word, r"[A-Z] (?:\d+ )?")) + worth if worth else 0
        if score >= 5:
            return True
    return False


def _may_be_a_word(word: str) -> bool:
    stem, *contraction = re.split("['’]", word)
    if not stem.isascii():
        return len(stem) > 3
    if stem in COMMON or stem in SHORT or stem in TWO_FACED or contraction not in ([], ["S"]):
        return True
    if len(stem) < 4 or stem in ACRONYMS or roman.NUMERAL.fullmatch(stem):
        return False
    return bool(_SAYABLE.fullmatch(stem)) and not _UNSAYABLE_END.search(stem)


def _is_surely_a_word(word: str) -> bool:
    stem, *contraction = re.split("['’]", word)
    if contraction and (contraction != ["S"] or stem in ("IT", "LET")):
        return True
    return stem in COMMON or stem.removesuffix("S") in COMMON or len(stem) > 5 or bool(_ENDING.fullmatch(stem))


def _is_abbreviation_here(word: Match) -> bool:
    if word[0] == "AM":
        return bool(before(word, r"\d ?"))
    if word[0] in ("US", "WHO", "UN"):
        return bool(before(word, r"\b(?i:the) ") or (word[0] == "US" and before(word, r"^|[:,] |\bIN ")))
    return bool(after(word, r"\.[a-z]{1,4}\b") and not after(word, r"\.(?:com|org|net)"))  # README.md


def _follows_a_label(word: Match) -> bool:
    return bool(before(word, r"\b(?:PLAN|VITAMIN|TYPE|GRADE|CLASS|OPTION|APPENDIX|EXHIBIT|GROUP|SECTION) "))


def _in_ordinary_case(word: Match) -> str:
    begins = before(word, r"""(?:^|[.!?] )[\s"“'‘(]*|["“]""") or word[0][:2] in ("I'", "I’")
    return word[0].capitalize() if begins else word[0].lower()
