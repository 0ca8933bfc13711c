"""Numbers in the plural, such as "the 1980s" and "in his 30s"."""

from f5serve.text.english.letters import A_TIME, TAKES_TIME
from f5serve.text.english.rules import START, Match, Rules, after, before
from f5serve.text.english.spelling import plural, quantity, year

rules = Rules()

_AND = r"(?:,|,? and|,? or| to|/) ?"
_OF_AN_AGE = (
    r"(?i:\b(?:the|his|her|their|my|your|our|one's|early|late|mid|low|high|upper|over)[ -]"
    rf"(?:(?:\d+s?|\w+ties|teens){_AND})*)"
)
_OF_A_STYLE = r" (?:music|songs?|hits|rock|pop|bands?|movies?|films?|fashion|style|era|kids?|vibes?|nostalgia)\b|-"
_COUNTED = r"(?i:\b(?:two|three|four|five|six|both|pair of|count\w* (?:by|in)) )"


@rules.add(rf"(?:(?<!\w)(['’‘]))?{START}(\d{{1,4}}|1,000)(['’]?)s\b", then="s'’")
def _plural(match: Match) -> str | None:
    number = match[2].replace(",", "")
    if match[3] and len(number) == 4 and not number.endswith("0"):
        return f"{year(number)}{match[3]}s"
    if not (match[1] or match[3] or _is_plural(match, number)):
        return None
    if not int(number) and number[1:]:
        return "two thousands" if match[1] or before(match, "(?i:the) ") else None
    if number in ("100", "1000"):
        return plural(quantity(number).removeprefix("one "))
    return plural(year(number) if len(number) > 2 else quantity(number))


def _is_plural(match: Match, number: str) -> bool:
    if after(match, A_TIME) or before(match, r"\d ?(?:m|min|h) ?"):
        return False
    if before(match, r"\b(?i:under|over)-") or number in ("727", "737", "747", "757", "767", "777", "787"):
        return not before(match, TAKES_TIME + "(?<!of )") or bool(before(match, "-"))
    if number == "00" or (before(match, _COUNTED) and not after(match, r" (?!and\b|or\b|in\b|to\b)[a-z]")):
        return True
    if number in ("0", "1"):
        return bool(after(match, rf"{_AND}[01]s") or before(match, rf"\b[01]s{_AND}"))
    if len(number) == 4:
        return number.endswith("0") and (int(number) < 2100 or not before(match, TAKES_TIME))
    if number in ("10", "100") and after(match, r" of\b"):
        return True
    if not number.endswith("0"):
        return len(number) == 3 and bool(before(match, r"\w [A-Z][a-z]+ "))
    if before(match, _OF_AN_AGE) or after(match, _OF_A_STYLE) or before(match, rf"\d{{4}}s{_AND}|['’]\d0s{_AND}"):
        return not before(match, r"\b(?i:over) ") or bool(before(match, r"\b(?i:the|for) over "))
    return number in ("50", "70", "80", "90") and not before(match, rf"{TAKES_TIME}|(?<!0s)[,:] ")


@rules.add(r"(?<!\w)['’‘](\d\d)(?![\w'’]|[.,]\d)", "'’‘")
def _short_year(match: Match) -> str | None:
    return year(match[1]) if int(match[1]) and not after(match, r"[^'’‘]*['’](?!\w)") else None
