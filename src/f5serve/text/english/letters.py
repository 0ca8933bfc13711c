"""What a lone letter after a number stands for. Where no nearby word shows that, it stays a letter."""

from f5serve.text.english.rules import AMOUNT, PLURAL_NOUN, Match, after, before
from f5serve.text.english.units import SURE_UNIT, UNITS

A_LABEL = (
    r"(?i:\b(?:figure|table|section|room|seat|gate|row|apartment|suite|flat|unit|form|model|type|class|grade|number"
    r"|exit|route|platform|terminal|size|chapter|part|step|item|question|page|iphone|pixel|plan|exhibit|annex"
    r"|appendix|schedule|block|building|ward|group|bus|article|clause|rule) )"
)
# Things that are named by their length, or by what they hold.
A_LENGTH = (
    r" (?:tunnel|cable|length|pole|wall|wave|race|sprint|relay|hurdle|runner|swimmer|champion|final|pool|trench|tower"
    r"|bridge|rope|ladder|boat|yacht|cliff|fence|track|radius|drop|gap|dash|freestyle|hose|mast|pipe)(?:e?s)?\b"
)
A_PACK = r" (?:tablet|pill|capsule|dose|vial|bottle|can|tin|jar|bag|pack|packet|carton|box|sachet|tube|drive)(?:e?s)?\b"
A_TIME = r" (?:timeout|delay|later|ago|long|interval|timer|window|limit|mark|clip|break|pause|rest|ad|exposure)\b"
TAKES_TIME = (
    r"(?i:\b(?:takes?|took|taking|lasts?|lasted|waits?|waited|for|in|after|every|within|about|under|over|than|only|just"
    r"|timeout|rest|is|was|to|of|at):? )"
)

_ROUGHLY = r"(?:(?:is|was|of|to|about|over|under|nearly|only|just|up to|at least|at most|[\d.,]+[ms]?) ){0,4}"
_TIMED = (
    r"(?i:\b(?:takes?|took|taking|lasts?|lasted|waits?|waited|sleep|retry|again|expires?|timeout|delay|duration|latency"
    rf"|interval|elapsed|timer?|eta|uptime|done|finished):? (?:for |in |after )?{_ROUGHLY})"
)
_MEASURED = (
    r"(?i:\b(?:height|width|depth|length|distance|altitude|elevation|radius|diameter|span|measures?|measuring|stands"
    rf"|ran|walk(?:ed)?|sw[aiu]m|jump(?:ed)?|climb(?:ed)?|dived?|threw):? {_ROUGHLY})"
)
_IN_SPACE = (
    r" (?:long|wide|high|tall|deep|thick|away|apart|across|above|below|ahead|behind|underground|towards|upwards"
    rf"|north|south|east|west|in (?:length|width|height|depth|diameter))\b| (?:by|times) {AMOUNT} ?[cm]?m\b|{A_LENGTH}"
)
_MANY = (
    r" (?:people|men|women|children|(?:user|view|viewer|customer|subscriber|follower|download|visitor|passenger|vote"
    r"|voter|resident|inhabitant|citizen|worker|job|home|household|unit|share|sale|record|row|token|parameter|player"
    r"|member|reader|listener|student|adult|tonne|ton|barrel|dollar|euro|pound|year|car|device|dose|case|death)s|copies)\b"
)
_TIMES_AS_MUCH = (
    r" (?!over\b)(?:[a-z]{2,}er|more|less|worse|as|the|an?|per|each|every|daily|weekly|that|its|their|your|what)\b"
)
_WEIGHED = r"(?i:\b(?:weigh\w*|mass|\w*load|capacity|lifts?|carr(?:y|ies)|emit\w*)\b.*)"
_ELECTRICAL = r"(?i:\b(?:current|draws?|rated|fuse|breaker|circuit|charg\w+|supply|output|input|volts?)\b|\dV\b| V\b)"


def counts_something(match: Match, letter: str) -> bool:
    """Whether the letter is a scale: "10m users", but not "10m trenches" or "4K screens"."""
    noun = _MANY if letter == "m" else PLURAL_NOUN
    counts = after(match, rf"(?: plus)?{noun}| to {AMOUNT}[kKmMB]{noun}")
    return bool(counts) and match[0] not in ("4K", "8K", "4k", "8k") and not before(match, A_LABEL)


def unit_of(match: Match) -> str | None:
    """For a match of the rule for measures."""
    letter, gap = match["unit"], match["gap"]
    if (
        (gap == "-" and letter not in "mg")
        or before(match, rf"{A_LABEL}|\b[A-Za-z]-")
        or (gap and after(match, r"-[a-z]"))
    ):
        return None
    if letter == "x":
        return UNITS[letter] if after(match, _TIMES_AS_MUCH) and not (match["stop"] or _is_variable(match)) else None
    if match["per"] or match["power"]:
        return UNITS[letter]
    if _is_variable(match):
        return None
    if letter == "m":
        return _meters_or_minutes(match)
    if letter == "s":
        is_unit = bool(gap) or _is_seconds(match)
    elif letter == "A":
        is_unit = _is_amps(match)
    elif letter in "KNJ":
        is_unit = bool(gap) and _stands_alone(match)
    elif letter == "t":  # or teaspoons
        is_unit = len(match["amount"]) > 1 or bool(before(match, _WEIGHED))
    elif letter in "WL" and (after(match, r",? \d+ ?[LD]\b") or before(match, r"\d ?[WD],? ")):  # wins and losses
        is_unit = False
    else:
        is_unit = not (letter.isupper() and gap and after(match, r"\.? [A-Z][a-z]"))  # an initial
    return UNITS[letter] if is_unit else None


def _is_variable(match: Match) -> bool:
    """As in "v = 3t" and "3 m + 2". A spaced unit may stand in a sum, as in "h = 3 m" and "2 m + 50 cm"."""
    if not match["unit"].islower():
        return False
    if match["gap"]:
        return bool(after(match, rf" (?:plus|minus) (?:{AMOUNT}(?!{SURE_UNIT})|[a-z]\b)"))
    is_followed = not match["stop"] and after(match, r" (?:plus|minus|equals|[-+−=*/])[ \d]")
    return bool(is_followed or before(match, r"(?:equals|\b[a-z] (?:plus|minus)) "))


def _meters_or_minutes(match: Match) -> str | None:
    """With no space before it, it may also be millions."""
    if before(match, r"\d ?h ?") or after(match, r" ?\d\d?s\b| ago\b"):
        return UNITS["min"]
    if match["gap"] or after(match, rf"(?: to {AMOUNT}m)?(?:{_IN_SPACE})"):
        return UNITS["m"]
    if before(match, rf"{_MEASURED}|\dm? (?:by|times) "):
        return UNITS["m"]
    is_time = before(match, _TIMED) and not after(match, r" (?:of|at)\b")  # "takes 5m of cable"
    return UNITS["min"] if is_time or after(match, r" (?:timeout|delay|later|timer|break|pause)\b") else None


def _is_seconds(match: Match) -> bool:
    """Not a plural, or shillings."""
    if "." in match["amount"] or after(match, rf"{A_TIME}| to {AMOUNT}s\b"):
        return True
    if before(match, r"(?i:\b(?:pa(?:y|id)|count\w*) (?:\w+ )?in )"):
        return False
    if before(match, r"\b(?:over|under) ") and not before(match, rf"{TAKES_TIME}\w+ |{_TIMED}"):  # or an age
        return False
    return bool(before(match, rf"{TAKES_TIME}|{_TIMED}|\d ?(?:m|min|h) ?|\("))


def _is_amps(match: Match) -> bool:
    if "." in match["amount"] or before(match, r"V[,/]? ?") or after(match, " fuse| char"):
        return True
    is_electrical = before(match, f"{_ELECTRICAL}.*") or after(match, f".*?{_ELECTRICAL}")
    return bool(match["gap"] and is_electrical) and _stands_alone(match)


def _stands_alone(match: Match) -> bool:
    return bool(match["stop"] or after(match, r"$|[.,;)](?! [A-Z])| (?:at|of|and|to|or|is|fuse|current)\b"))
