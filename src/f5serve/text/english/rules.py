"""What a rule is, and the patterns that several classes share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import repeat

from f5serve.text.links import Edit, LinkedText

Match = re.Match[str]
Reader = Callable[[Match], str | None]

# A pattern that begins with a number begins with START, so that it is tried only there.
START = r"(?=[\d.])(?<!\d)(?<!\d[.,])(?<!(?<![\w.])\.)"
AMOUNT = r"(?:(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d+(?!\d))(?:\.\d+(?!\d))?|(?<![\w.])\.\d+(?!\d))"
END = r"(?![.,]?\d)"
DASHES = "-‐‑‒–"
DASH = f"[{DASHES}]"
RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
SCALE_WORD = "(?i:hundred|thousand|million|billion|trillion|lakhs?|crores?)"
# What follows a quantity, and not a label: "Order 500 units", but "Order 500 is late".
_VERBS = (
    "was|has|does|goes|gets|says|ships|departs|arrives|leaves|lands|needs|contains|includes|remains|shows|requires"
    "|expires|works|opens|closes|starts|ends|begins|means|seems|looks|belongs|covers|relates|always|its"
)
PLURAL_NOUN = rf" (?:people|men|women|children|feet|staff|(?!(?:{_VERBS})\b)[a-z]{{2,20}}(?<![siu'])s)\b"

_NUMBER = re.compile(r"[\d.](?:(?<=\d)\d*|(?=\d))(?= ?(.?))")
_REACH = 48  # characters, within which a rule looks for its context


class Survey:
    """What lets most rules pass over a sentence without searching it."""

    def __init__(self, sentence: LinkedText) -> None:
        self.sentence, self.text, self.characters = sentence, sentence.text, set(sentence.text)
        numbers = list(_NUMBER.finditer(self.text))
        self.numbers = [number.start() for number in numbers]
        self.followers = {number[1] for number in numbers}


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    reader: Reader
    needs: str
    then: str
    as_written: bool
    at_a_number: bool

    def edits(self, survey: Survey) -> list[Edit]:
        edits: list[Edit] = []
        if self.then and survey.followers.isdisjoint(self.then):
            return edits
        if self.needs and survey.characters.isdisjoint(self.needs):
            return edits
        end = 0
        for match in self._matches(survey):
            if match.start() < end:
                continue
            end = match.end()
            words = self.reader(match)
            if words is not None and (not self.as_written or survey.sentence.is_as_written(*match.span())):
                edits.append(_set_apart(match, words, edits[-1] if edits else None))
        return edits

    def _matches(self, survey: Survey) -> Iterator[Match]:
        if self.at_a_number:
            return filter(None, map(self.pattern.match, repeat(survey.text), survey.numbers))
        return self.pattern.finditer(survey.text)


class Rules(list[Rule]):
    def add(
        self, pattern: str, needs: str = "", *, then: str = "", as_written: bool = False
    ) -> Callable[[Reader], Reader]:
        """Add a function that gives the words for a match, or None to leave it.

        The rule is skipped in a sentence with none of the characters in `needs`, or where none of those in `then` is
        the next but for a space after a digit. With `as_written`, it leaves alone what the lexicon wrote.
        """

        def added(reader: Reader) -> Reader:
            self.append(Rule(re.compile(pattern), reader, needs, then, as_written, pattern.startswith(START)))
            return reader

        return added


def before(match: Match, pattern: str) -> Match | None:
    """Whether `pattern` ends where the match starts."""
    return _compiled(pattern, r"\Z").search(match.string, max(0, match.start() - _REACH), match.start())


def after(match: Match, pattern: str) -> Match | None:
    return _compiled(pattern, "").match(match.string, match.end(), match.end() + _REACH)


def follows_article(match: Match) -> bool:
    """Its unit is then singular, as in "a five dollar bill". The capital in "vitamin A 5 mg" is no article."""
    return bool(before(match, r"(?:\ban?|\bAn|^A) (?:[\w.,-]+ to )?"))


def full_stop(match: Match) -> str:
    """The full stop of an abbreviation that ends the match, if it may also end the sentence."""
    return "." if match[0].endswith(".") and not after(match, r"[,;:]| [a-z\d(–-]") else ""


def any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of `words`."""
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))})"


@cache
def _compiled(pattern: str, end: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern}){end}")


def _set_apart(match: Match, words: str, last: Edit | None) -> Edit:
    """Words are set apart from letters and digits that touch them, as in "mp3"."""
    text, (start, end) = match.string, match.span()
    previous = last.text[-1:] if last and last.end == start else text[start - 1 : start]
    left = words[:1].isalnum() and previous.isalnum()
    right = words[-1:].isalnum() and text[end : end + 1].isalnum()
    return Edit(start, end, " " * left + words + " " * right)
