"""Find sentences, a window at a time, so that the first is ready however long the text."""

import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import sentencex

from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal
from f5serve.text.tags import Tag

WINDOW = 2_000  # characters

_WHOLE_WORDS = re.compile(f".*(?=[ {UNSPACED}])|")

# All by which sentencex lets later text move an earlier end. Each pattern errs on the side of holding back.
_LETTER = "[0-9A-Za-zÀ-ÖØ-öø-ʯΑ-ΡΣ-ωЀ-џ]"  # where its idea of a word agrees with Python's
_QUOTATION = re.compile(
    "“[^”]*”|‘[^’]*’|„[^“]*“|«[^»]*»|»[^«]*«|‹[^›]*›|《[^》]*》|「[^」]*」"
    f"""|(?P<straight>"[^"]*"|(?<![^ (—])'{_LETTER}(?:[^']|'(?={_LETTER}))*(?<! )'(?=[ .,;:!?)—]))"""
    f"""|(?P<open>[“‘„«»‹《「‚‛‟`"]|(?<!{_LETTER})')"""
)
_BRACKET = re.compile(r"[(（<{\[][^)）>}\]]*(?P<close>.)?")
_INNER_END = re.compile(r"\. ?[A-Z]")
_ITEM = r"(?:[•◦▪▫■□●○⁃⁌⁍◆◇★☆➤➢➣▶▸►]|\(?(?:\d+|[A-Za-z]|[ivxlcdmIVXLCDM]+)\.?\))"
# A second item, however far on, makes a list, and no sentence ends inside an item.
_FIRST_ITEM = re.compile(rf"^ ?(?:{_ITEM}|(?:\d+|[a-z]|[ivxlcdmIVXLCDM]{{2,}})\.) |(?<= ){_ITEM} (?![a-z])")
_CODE = re.compile(r"\d\.[^\W\d].{0,29}\Z")  # a digit in the next 30 bytes makes "7.B" a code, as in chess
# Where sentencex takes a capital for a new sentence: inside a web address, and in "Vol. II".
_UNBROKEN = re.compile(r"(?:https?://|\bwww\.|[a-z]\.[a-z]{2,4}/)[!-~]+|\b(?:Vols?|Ch|Chap|Pt|Bk)\. [IVXLC]+\b")
_ENDS_SPACED = re.compile(f"[^ {UNSPACED}]\\Z")


class Unsettled(NamedTuple):
    """What follows the last sentence. Its own sentences come later."""

    text: str


def sentences(
    parts: Iterable[str | Signal | Tag], language: str, reads_as_written: Callable[[str], bool] = lambda _: False
) -> Iterator[str | Unsettled | Signal | Tag]:
    """Slices that add up to the paragraphs, with their signals and tags. A tag or a cut ends a sentence.

    A quotation stays whole, and a run-on comes in parts.
    Before a WAIT come the sentences that are settled, and then the rest. `reads_as_written` says of some words that
    they are spoken alike wherever their sentences end, so that a doubtful end among them holds nothing back.
    """
    text, given, examined = "", 0, 0  # the last two are places in `text`, which begins where its window does
    for part in parts:
        if isinstance(part, str):
            text += part if text else part.lstrip()
            if not part:
                yield part
            continue
        start, text = 0, text if part is Signal.WAIT else text.rstrip()
        while len(text) - start > (WINDOW if part is Signal.WAIT else 0):
            window = text[start : start + WINDOW]
            found = _segment(language, window)
            if start + WINDOW < len(text):  # the window's last sentence may go on
                found = found[:-1] or [window[: window.rfind(" ") + 1 or WINDOW]]
            for sentence in found:
                if (start := start + len(sentence)) > given:
                    lacks_space = part is Signal.CUT and start == len(text) and _ENDS_SPACED.search(sentence)
                    yield text[given:start] + " " * bool(lacks_space)
                    given = start
        text, given, examined = text[start:], given - start, 0 if start else examined
        if (whole := next(_WHOLE_WORDS.finditer(text)).end()) > examined:
            examined = whole
            for sentence in _settled(text, given, whole, language, reads_as_written):
                given += len(sentence)
                yield sentence
        if part is Signal.WAIT:
            yield Unsettled(text[given:])
        yield part


def ends_sentence(word: str, following: str, language: str) -> bool:
    """Whether the full stop that closes `word` is more than an abbreviation's."""
    return len(sentencex.segment(language, f"{word} {following}")) > 1


def _segment(language: str, window: str) -> list[str]:
    found = sentencex.segment(language, window)
    if len(found) < 2 or not (inside := {at for each in _UNBROKEN.finditer(window) for at in range(*each.span())[1:]}):
        return found
    ends = [end for end in accumulate(map(len, found)) if end not in inside]
    return [window[start:end] for start, end in pairwise([0, *ends])]


def _settled(
    window: str, given: int, whole: int, language: str, reads_as_written: Callable[[str], bool]
) -> Iterator[str]:
    """The sentences after `given` that end where they do however the window goes on. Words up to `whole` are whole."""
    ends = [end for end in accumulate(map(len, _segment(language, window))) if given < end <= whole]
    if not ends:
        return
    first_open, loose = _doubts(window)
    for end in ends:
        if any(start < end < stop for start, stop in loose):
            continue
        if end >= first_open or not any(map(str.isalpha, window[end : whole + 1])):  # the next word has a say
            return
        if any(given < stop <= end for _, stop in loose) and not reads_as_written(window[given:end]):
            return
        yield window[given:end]
        given = end


def _doubts(window: str) -> tuple[int, list[tuple[int, int]]]:
    """Where the first mark is that later text could pair with, and the spans of the loose quotations before it.

    Sentences end inside a loose quotation or not, as the whole window has an odd or even number of its marks.
    """
    open_marks = [len(window), *(mark.start() for kind in (_FIRST_ITEM, _CODE) if (mark := kind.search(window)))]
    edges: list[int] = []
    for bracket in _BRACKET.finditer(window):
        edges += bracket.span()
        if not bracket["close"]:
            open_marks.append(bracket.start())
    loose = []
    for quotation in _QUOTATION.finditer(window):
        first, last = bisect(edges, quotation.start()), bisect(edges, quotation.end() - 1)
        crosses_bracket = first != last and (first % 2 or last % 2)  # which unpairs straight marks
        if quotation["open"] or (quotation["straight"] and crosses_bracket):
            open_marks.append(quotation.start())
            break
        if _INNER_END.search(quotation["straight"] or ""):
            loose.append(quotation.span())
    return min(open_marks), loose
