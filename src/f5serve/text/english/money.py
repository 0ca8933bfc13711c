"""Amounts of money, with a sign or a code on either side."""

from f5serve.text.english.measures import per
from f5serve.text.english.rules import AMOUNT, SCALE_WORD, START, Match, Rules, follows_article
from f5serve.text.english.spelling import quantity
from f5serve.text.english.units import CURRENCIES, CURRENCY, CURRENCY_CHARACTERS, SIGN, Currency, named

rules = Rules()

_SCALES = {
    "k": "thousand", "m": "million", "mm": "million", "mn": "million", "mln": "million", "b": "billion",
    "bn": "billion", "bln": "billion", "t": "trillion", "tn": "trillion", "cr": "crore",
}  # fmt: skip
SCALE = rf"(?:[ -]{SCALE_WORD}\b|(?: (?!./))?(?ai:{'|'.join(_SCALES)})(?![\w'’&]|-[a-z]+(?<!-a)\b(?<!plus)))"
_RATE = r"(?: ?/ ?(?P<per>[A-Za-z]+[²³]?)(?!\w))?"


def _amount(match: Match, currency: Currency) -> str:
    amount, scale = match["amount"], (match["scale"] or "").lower().lstrip(" -")
    whole, _, decimals = amount.replace(",", "").partition(".")
    rate = f" {per(match['per'])}" if match["per"] else ""
    is_adjective = follows_article(match)
    if scale or len(decimals) > 2 or (decimals and not currency.small):
        number = f"{quantity(amount)} {_SCALES.get(scale, scale)}".rstrip()
        return f"{number} {named(currency.name, singular=is_adjective)}{rate}"
    cents = int(decimals.ljust(2, "0"))
    large = f"{quantity(amount.partition('.')[0] or '0')} {named(currency.name, singular=is_adjective or whole == '1')}"
    small = f"{quantity(str(cents))} {named(currency.small, singular=cents == 1)}"
    if not cents:
        return large + rate
    return (f"{large} and {small}" if whole.strip("0") else small) + rate


@rules.add(
    rf"(?P<sign>{CURRENCY}) ?(?P<amount>{AMOUNT})(?P<scale>{SCALE})?(?: (?P<code>[A-Z]{{2}}D\b|dollars\b))?{_RATE}",
    CURRENCY_CHARACTERS,
)
def _sign_first(match: Match) -> str | None:
    currency, code = CURRENCIES[match["sign"]], match["code"]
    if not code or (match["sign"] == "$" and code in (*CURRENCIES, "dollars")):
        return _amount(match, CURRENCIES.get(code, currency))
    return f"{_amount(match, currency)} {code}"


@rules.add(
    rf"{START}(?P<amount>{AMOUNT})(?P<scale>{SCALE})? ?(?P<sign>{SIGN}|{CURRENCY}(?<!\.)(?!\w))(?! ?\d){_RATE}",
    CURRENCY_CHARACTERS,
)
def _sign_last(match: Match) -> str:
    return _amount(match, CURRENCIES[match["sign"]])
