"""Abbreviations and marks that stand before a number. Those of plain prose, such as "Dr.", are the model's to read."""

from f5serve.text.english.rules import Match, Rules, after, any_of, before

rules = Rules()

_SHORT = {
    "No": "number", "Nos": "numbers", "p": "page", "pp": "pages", "pg": "page", "vol": "volume", "vols": "volumes",
    "ch": "chapter", "chap": "chapter", "fig": "figure", "figs": "figures", "eq": "equation", "para": "paragraph",
    "Sec": "Section", "Art": "Article", "ext": "extension", "apt": "apartment", "Ste": "Suite",
    "approx": "approximately", "ref": "reference", "tel": "telephone",
}  # fmt: skip
_WORDS = {short.title(): word.title() for short, word in _SHORT.items() if short[1:]} | _SHORT
_MARKS = {"#": "number", "№": "number", "§": "section", "§§": "sections", "¶": "paragraph"}


@rules.add(rf"(?<![\w.])(?!(?<=\d )(?:p|Sec)\.)({any_of(_WORDS)})\. ?(?=[$€£]?\d)", ".")
def _abbreviation(match: Match) -> str:
    return _WORDS[match[1]] + " "


@rules.add(r"\bno\. ?(?=\d)", ".")
def _lower_case_number(match: Match) -> str | None:
    """Not in "I said no. 3 men left"."""
    is_label = before(match, r"(?i:\b(?:order|ticket|invoice|serial|account|case|part|item|room|flight|op\. \w+,?) )")
    return "number " if is_label else None


@rules.add(r"(?<![\w.])ca?\. ?(?=\d{3,4}(?!\d))", ".")
def _circa(_: Match) -> str:
    return "circa "


@rules.add(r"(§§|[§¶№]) ?(?=\d)|#(?=\d)", "#№§¶")
def _mark(match: Match) -> str:
    if not match[1] and after(match, r"\d+[A-Fa-f]+\d|\d[\dA-Fa-f]{4}[A-Fa-f]\b"):  # a colour
        return "hash "
    return "" if before(match, r"\b[Nn]umber ") else _MARKS[match[1] or "#"] + " "
