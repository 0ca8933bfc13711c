"""Gather sentences into chunks of a given size, and choose where to cut those that are too long."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from f5serve.core.chunk import Word
from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal
from f5serve.text.pace import size
from f5serve.text.sentences import ends_sentence
from f5serve.text.tags import Tag

_OPENERS = "\"'“‘«([「『（《"
_CLOSERS = "\"'”’»)]」』）》"
_STOPS = tuple("!?…。！？।॥؟۔")
_PAUSES = tuple(",;:—–，、；：،؛")
_GAP = re.compile(rf" +|(?:[。！？，、；：—]|(?<=[{UNSPACED}])[,;!?])[。！？—”’」』）》]* *")
_TOKEN = re.compile("[^。！？，、；：—]+")  # these part two tokens without a space, as in "1887—the"
_LEANS_FORWARD = frozenset({"a", "an", "the", "my", "your", "our", "their", "of", "to", "in", "on", "at", "and", "i"})
_OPENS_PHRASE = re.compile(
    r"(?:and|but|or|because|that|which|who|when|while|where|if|so|to|for|with|from|in|on|at|by|before|after)\b"
)
_JOINED = re.compile(rf"[^\W{UNSPACED}]|[.,:'’-]")
_SYLLABLE = re.compile(r"(?:<\|[A-Z]+\|>)?<\|[A-Z]+\d\|>")  # in phoneme tags: any initial, and a final with its tone
_CONTEXT = 40  # characters either side of a gap: enough to hold a word
_SHORTEST_TAIL = 10  # bytes left by a cut, so that a sentence's last word is not spoken alone
_LOOK_AHEAD = 200  # characters past the longest chunk; nothing further on bears on a cut


class Break(IntEnum):
    """What lies between two chunks, from the worst place to stop to the best."""

    BOUND = 0  # inside a word, or after "Dr.", "the" or a number
    WORD = 1
    PHRASE = 2  # before "and", "to" and their like
    CLAUSE = 3
    SENTENCE = 4
    PARAGRAPH = 5
    SECTION = 6


@dataclass(frozen=True)
class Budget:
    """Sizes for one chunk, in bytes or by its own measure."""

    least: float  # a shorter chunk takes the start of the next sentence
    enough: float  # a chunk this long takes no further sentence
    aim: float  # a longer sentence is cut, if it has a fair break
    most: float  # a longer sentence is cut, come what may
    measure: Callable[[str], float] | None = None

    def size(self, text: str) -> float:
        """Never less than its characters, so that `most` of them are enough to look at."""
        return max(self.measure(text), len(text)) if self.measure else size(text)

    def aiming_within(self, limit: float) -> "Budget":
        limit = max(limit, self.least)
        return replace(self, enough=min(self.enough, limit), aim=min(self.aim, limit))


def split(
    sentences: Iterable[str | Signal | Tag],
    budget: Callable[[], Budget],
    language: str,
    words: Iterable[Word] = (),
    trails: Callable[[str], bool] = lambda _: False,
) -> Iterator[tuple[str, Break] | Signal | Tag]:
    """Chunks, each with the break that ends it, and each signal and tag. `budget` is asked anew for each chunk.

    The chunks add up to the sentences exactly, spaces included. `words` is read anew for each cut, and must then hold
    the words of the text that is in no chunk yet. A sentence that `trails` stays with the one before it.
    """
    held, sizes, is_cut = "", budget(), False  # what was cut may share a chunk, but only with text that has arrived
    for sentence in sentences:
        if sentence is Signal.CUT:
            is_cut = bool(held)
            continue
        if not (isinstance(sentence, str) or sentence is Signal.WAIT):
            if held:
                yield held, Break.PARAGRAPH if isinstance(sentence, Signal) else Break.SENTENCE
            yield sentence
            held, sizes, is_cut = "", budget(), False
            continue
        stays = isinstance(sentence, str) and trails(sentence)
        if (is_cut and sentence is Signal.WAIT) or (not stays and _is_full(held, sentence, sizes)):
            yield held, _break_after(held) if is_cut or sentence is Signal.WAIT else Break.SENTENCE
            yield from [Signal.CUT] * is_cut
            held, sizes, is_cut = "", budget(), False
        if sentence is Signal.WAIT:
            yield sentence
            continue
        text, start = held + sentence, 0
        while (whole := sizes.size((head := text[start : start + int(sizes.most) + _LOOK_AHEAD]).rstrip())) > sizes.aim:
            inside = _inside_tokens(words, sizes)
            at, kind = _cut(head, replace(sizes, aim=min(sizes.aim, whole - _SHORTEST_TAIL)), language, inside)
            only_a_tail = sizes.size(head[at:].strip()) < _SHORTEST_TAIL and whole <= sizes.most
            if only_a_tail or not head[at:].strip():
                break
            yield head[:at], kind
            start, sizes = start + at, budget()
        held = text[start:]


def _is_full(held: str, sentence: str | Signal, sizes: Budget) -> bool:
    """Whether `held` goes without what comes next. It does not wait for text that has yet to arrive."""
    words = held.rstrip()
    # A part of a run-on sentence ends wherever its window did, so the next part joins it.
    if not words or words[-1].isalnum() or sizes.size(words) < sizes.least:
        return False
    if isinstance(sentence, Signal) or sizes.size(words) >= sizes.enough:
        return True
    return sizes.size((held + sentence).rstrip()) > sizes.aim


def _break_after(text: str) -> Break:
    """For a chunk that may end before its sentence does."""
    words = text.rstrip().rstrip(_CLOSERS)
    return Break.CLAUSE if words.endswith(_PAUSES) else Break.WORD if words[-1:].isalnum() else Break.SENTENCE


def _inside_tokens(words: Iterable[Word], sizes: Budget) -> dict[int, int]:
    """Each place inside a token that was spelt out, with the token's start. One that fits no chunk is left out."""
    inside, at = dict[int, int](), 0
    for written, spoken in words:
        if at > sizes.most:
            break
        for token in _TOKEN.finditer(spoken) if spoken != written else ():
            if sizes.size(text := token[0].rstrip()) <= sizes.most:
                start = at + token.start()
                inside |= dict.fromkeys(range(start + 1, start + len(text)), start)
        at += len(spoken)
    return inside


def _cut(text: str, sizes: Budget, language: str, inside: dict[int, int]) -> tuple[int, Break]:
    """Where to cut `text`, and the kind of break there. The head's size never passes `most`, or one character.

    Best is the strongest break between the sizes `least` and `aim`. Next is the first one after that, and so on
    down to a cut between two characters. None falls `inside` a token.
    """
    lengths = range(1, min(len(text), int(sizes.most)) + 1)
    end = max(1, bisect_right(lengths, sizes.most, key=lambda length: sizes.size(text[:length])))
    best, later, poor = [], [], []
    for at, kind in _gaps(text, end, language):
        if at in inside:
            continue
        head = sizes.size(text[:at].rstrip())
        if head > sizes.most and len(text[:at].rstrip()) > 1:  # a measure may fall a little as a text grows
            continue
        if kind == Break.BOUND or head < sizes.least:
            poor.append((kind > Break.BOUND, at, kind))
        elif head <= sizes.aim:
            best.append((kind, at))
        else:
            later.append((at, kind))
            break
    if best:
        kind, at = max(best)
        return at, kind
    if later:
        return later[0]
    if end >= len(text.rstrip()):
        return len(text), Break.SENTENCE
    if late_enough := [gap for gap in poor if gap[1] > end // 2]:
        return max(late_enough)[1:]
    at = _between_characters(text, end)
    return inside.get(at) or at, Break.BOUND


def _gaps(text: str, end: int, language: str) -> Iterator[tuple[int, Break]]:
    """Each place where a word begins, with no more than `end` characters and a space before it."""
    for gap in _GAP.finditer(text, 0, end + _CONTEXT):
        at = gap.end()
        before, after = text[max(0, at - _CONTEXT) : at].split(), text[at : at + _CONTEXT].split()
        if before and after and len(text[:at].rstrip()) <= end:
            yield at, _kind(before[-1].strip(_OPENERS + _CLOSERS), after[0].lstrip(_OPENERS), language)


def _kind(word: str, following: str, language: str) -> Break:
    if following.startswith((*_STOPS, *_PAUSES)):  # French puts a space before these
        return Break.BOUND
    if word.endswith("."):
        return Break.SENTENCE if ends_sentence(word, following, language) else Break.BOUND
    if word.endswith(_STOPS):
        return Break.CLAUSE if following[:1].islower() else Break.SENTENCE
    if word.endswith(_PAUSES) or word in ("-", "--"):
        return Break.CLAUSE
    if word[-1:].isdigit() or word.lower() in _LEANS_FORWARD or following.lower().startswith(("a.m.", "p.m.")):
        return Break.BOUND
    return Break.PHRASE if _OPENS_PHRASE.match(following) else Break.WORD


def _between_characters(text: str, end: int) -> int:
    """The last place up to `end` that parts no number, Latin word or spelt syllable, nor a letter and its accent."""
    spelt = {at for found in _SYLLABLE.finditer(text) for at in range(found.start() + 1, found.end())}
    for at in range(end, end // 2, -1):
        joined = at in spelt or (_JOINED.match(text[at - 1]) and _JOINED.match(text[at]))
        if not joined and not unicodedata.category(text[at]).startswith("M"):
            return at
    return end
