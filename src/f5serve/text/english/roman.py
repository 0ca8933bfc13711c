"""Roman numerals, where the word before them shows that they are no initials or abbreviations."""

import re
import unicodedata

from f5serve.text.english.rules import Match, Rules, after, before
from f5serve.text.english.spelling import cardinal, ordinal, year

rules = Rules()

NUMERAL = re.compile("(?=.)M{0,2}(?:CM|CD|D?C{0,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})")
_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_DIVISIONS = (
    r"chapter|part|book|volume|vol\.|act|scene|canto|section|article|psalm|episode|title|annex|plate|super bowl"
)
_KINDS = r"war|phase|stage|type|class|grade|level|tier|division|table|figure|appendix|schedule|mark|category|round"
_MORE = r"(?:[IVXLC]+(?:, |,? and |,? or | to | through |[-–]))*"
_RULERS = (
    "Albert|Alexander|Alfonso|Amenhotep|Benedict|Boniface|Carlos|Catherine|Charles|Christian|Clement|Constantine|Darius"
    "|Edward|Elizabeth|Felipe|Ferdinand|Francis|Frederick|George|Gregory|Gustav|Harald|Henri|Henry|Innocent|Isabella"
    "|Ivan|James|John|Joseph|Leo|Leopold|Louis|Ludwig|Mary|Mehmed|Mohammed|Napoleon|Nicholas|Otto|Paul|Pedro|Peter"
    "|Philip|Pius|Ptolemy|Rama|Ramesses|Ramses|Richard|Robert|Thutmose|Urban|Victor|Wilhelm|William|Xerxes|Cleopatra"
)
_GIVEN_NAMES = "Andrew|Daniel|David|Frank|Harold|Martin|Michael|Sam|Samuel|Thomas|Walter"
_TITLED = r"\b(?i:king|queen|pope|emperor|empress|tsar|czar|sultan|pharaoh|kaiser|prince|duke) (?:[A-Za-z]+ ){1,2}"
# What follows the numeral I, and never the pronoun.
_NOT_A_VERB = (
    r"""$|[.,:;!?)"”–—-]| [(–—-]|['’]s\b"""
    r"| (?:of|and|or|in|to|through|is|has|(?!always|sometimes)[a-z]{3,}[^su\W]s)\b| [A-Z]"
)


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    return sum(
        -value if value < following else value for value, following in zip(values, [*values[1:], 0], strict=True)
    )


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]


@rules.add("[Ⅰ-Ⅻ]", "ⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩⅪⅫ")
def _numeral_sign(match: Match) -> str:
    value = _value(unicodedata.normalize("NFKC", match[0]))
    return f"the {_capitalised(ordinal(str(value)))}" if before(match, rf"\b(?:{_RULERS}) ") else cardinal(value)


@rules.add(r"WW(?<!\wWW)(II?)\b", "W", as_written=True)
def _world_war(match: Match) -> str:
    return f"World War {cardinal(len(match[1])).title()}"


@rules.add(r"\bM[MC][MDCLXVI]{3,13}\b", "M", as_written=True)
def _year(match: Match) -> str | None:
    return year(str(_value(match[0]))) if NUMERAL.fullmatch(match[0]) else None


@rules.add(r"(?<=[IVXLC])[-–](?=[IVXLC]+\b)", "-–")
def _range(match: Match) -> str | None:
    return " to " if before(match, rf"\b(?i:{_DIVISIONS}|{_KINDS})s? [IVXLC]+") else None


@rules.add(r"[IVXLC](?<![\w'’&/.].)[IVXLC]{0,8}(?![\w&/+]|\.\w|['’](?!s\b)\w)", "IVXLC", as_written=True)
def _numeral(match: Match) -> str | None:
    numeral = match[0]
    if numeral in ("L", "C") or not NUMERAL.fullmatch(numeral):
        return None
    if _numbers_a_part(match):
        words = cardinal(_value(numeral))
        return (
            words
            if before(match, rf"\b[a-z]+(?<!\bwar) {_MORE}") and not before(match, rf"\b[A-Z]\S+ {_MORE}")
            else _capitalised(words)
        )
    if _value(numeral) >= 40:
        return None
    if _numbers_a_person(match):
        return f"the {_capitalised(ordinal(str(_value(numeral))))}"
    is_heading = before(match, "^ ?") and after(match, r"[.:)]| ?$")
    is_sequel = before(match, r"\b(?!(?:The|An?|His|Her|My|Your|President|Give|Start)\b)[A-Z][a-z]+ ")
    is_plain = numeral[1:] and numeral not in ("XX", "XXX") and not (numeral == "IV" and after(match, " [a-z]+(?<!is)"))
    return _capitalised(cardinal(_value(numeral))) if is_plain and (is_heading or is_sequel) else None


@rules.add(r"(?<= )(?:i[ivx]|iii|[vx]i{1,3}|x[xv]i{0,3}|xi[vx])\b(?![-'’])", "ix", as_written=True)
def _lower_case_numeral(match: Match) -> str | None:
    return cardinal(_value(match[0])) if before(match, rf"\b(?i:{_DIVISIONS}|page) ") else None


def _numbers_a_part(match: Match) -> bool:
    if match.string[match.start() - 1 : match.start()] not in (" ", "-", "–"):
        return False
    if not (label := before(match, rf"\b(?i:({_DIVISIONS})|{_KINDS})s? ({_MORE})")):
        return False
    if match[0][1:]:
        return bool(label[1]) or (match[0][0] in "IVX" and "L" not in match[0])
    if after(match, r"-[a-z]") and not before(match, "(?i:war) "):
        return False
    if match[0] != "I":
        return "." not in label[0] and bool(label[1] or match[0] == "V")
    if before(match, r"(?i:world war) "):
        return True
    if "." in label[0] or before(match, r"\b(?i:the|this|that|an?|each|every|my|your|his|her|our|which) [a-z]+ "):
        return False
    is_name = label[0][0].isupper() and not label[2] and not label[0].startswith(("Mark", "War", "Book"))
    is_name = is_name and not before(match, r"\b(?i:the|this|that) \w+ ")
    return bool(is_name or after(match, _NOT_A_VERB))


def _numbers_a_person(match: Match) -> bool:
    if match[0][1:]:
        return bool(before(match, rf"{_TITLED}|\b(?:(?i:{_RULERS})|{_GIVEN_NAMES}) (?:[A-Z][a-z.]+ ){{0,2}}"))
    if not before(match, "[a-z] ") or after(match, r"-\w|\. [A-Z]"):
        return False
    is_titled = before(match, r"\b(?:King|Queen|Pope|Emperor|Empress|Tsar|Sultan) (?:[A-Z][a-z]+ ){1,2}")
    is_titled = is_titled or before(match, rf"\b(?i:(?:king|queen|pope) (?:{_RULERS})) ")
    if not (is_titled or before(match, rf"\b(?:{_RULERS}) ")):
        return False
    leads = before(
        match, r"(?:^|\b(?:[Uu]nder|[Ww]hen|[Aa]fter|[Uu]ntil|reign of) )(?:[A-Z][a-z]+ )(?<!John )(?<!Mary )(?<!Paul )"
    )
    is_told = before(match, r"\b(?:told|tell|asked|promised) (?:\w+ ){1,3}")
    return match[0] != "I" or bool(after(match, _NOT_A_VERB) or leads or (is_titled and not is_told))
