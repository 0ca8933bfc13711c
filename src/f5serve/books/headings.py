"""Which headings begin chapters, and where a Markdown text has them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from f5serve.books.book import Chapter
from f5serve.books.chapter_lines import NUMBERED_CHAPTER
from f5serve.text.paragraphs import paragraphs
from f5serve.text.tags import BRACKETED

_PART = re.compile(r"(?i)(?:part|book|volume|act|teil|partie|livre|parte|libro|часть|книга)\b|第.{1,6}[部卷]")
_HASHES = rf"^ {{0,3}}(?:{BRACKETED.pattern} ?){{0,9}}(?P<hashes>#{{1,6}})[ \t]"
_MARKDOWN = re.compile(
    rf"{_HASHES}(?P<title>.*)"
    r"|(?:\A|(?<=\n\n))(?P<underlined>[^\s#`~<].{0,200})\n(?P<rule>={3,}|-{3,}) *$"
    r"|^ {0,3}(?P<fence>```(?=[^`\n]*$)|````|~~~(?=.*\n.))|(?P<comment><!--)",
    re.MULTILINE,
)
_ATTRIBUTES = r"\{[#.-][^{}\n]*\}[ \t]*$"
_WITH_ATTRIBUTES = re.compile(rf"(?P<heading>{_HASHES}.*){_ATTRIBUTES}|{_ATTRIBUTES}(?=\n(?:===|---))", re.MULTILINE)


class Heading(NamedTuple):
    start: int
    level: int
    title: str


def chapter_headings(headings: Sequence[Heading]) -> tuple[str, list[Chapter]]:
    """The book's title, if a heading stands alone above all others, and the headings that begin its chapters.

    Those are of the highest level that has several, and of the level below if it holds the parts of the book.
    """
    title, levels, least = "", sorted({heading.level for heading in headings}), _numbered_level(headings)
    for level in levels:
        peers = [heading for heading in headings if heading.level == level]
        if level == levels[0] and peers == [headings[0]]:
            title = peers[0].title
        if level >= least and len(peers) > 1 and sum(bool(_PART.match(heading.title)) for heading in peers) < 2:
            break
    return title, [Chapter(each.start, each.title) for each in headings if each.level <= level]


def _numbered_level(headings: Sequence[Heading]) -> int:
    """That of headings such as "Chapter 3", or 0 if more stand above them, as where notes are sorted by chapter."""
    numbered = [heading.level for heading in headings if NUMBERED_CHAPTER.match(heading.title)]
    level = min(numbered, default=0)
    return level if numbered.count(level) >= sum(heading.level < level for heading in headings) else 0


def markdown_headings(text: str, start: int) -> Iterator[Heading]:
    """Those from `start` on, outside code and comments. A whole book's tokens would take many times its memory."""
    never_closed = set()
    while found := _MARKDOWN.search(text, start):
        start = found.end()
        if found["hashes"]:
            if any(map(str.isalnum, found["title"])):  # a manuscript has # # # between scenes
                yield Heading(found.start(), len(found["hashes"]), _words(found["title"]))
        elif found["rule"]:
            yield Heading(found.start(), 1 if found["rule"][0] == "=" else 2, _words(found["underlined"]))
        elif (closer := "-->" if found["comment"] else f"\n{found['fence']}") not in never_closed:
            if (end := text.find(closer, start)) < 0:
                never_closed.add(closer)
            else:
                start = end + len(closer)


def without_attributes(text: str) -> str:
    """Pandoc and Google Docs write them after a heading, as in `# The Sea {#the-sea}`."""
    return _WITH_ATTRIBUTES.sub(r"\g<heading>", text)


def _words(heading: str) -> str:
    return " ".join(paragraphs(f"# {heading[:1_000]}"))
