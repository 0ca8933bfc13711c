"""A book is one text, with the places where its chapters begin."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple

from f5serve.core.limits import MAX_TITLE_CHARACTERS
from f5serve.text.feed import BookFeed, Feed
from f5serve.text.marks import visible
from f5serve.text.paragraphs import paragraph_parts, paragraphs

_NO_TEXT = re.compile("[\x80-\x9f\ud800-\udfff]")


class Chapter(NamedTuple):
    start: int  # in the book's text
    title: str


@dataclass(frozen=True)
class Book:
    text: str
    chapters: tuple[Chapter, ...] = (Chapter(0, ""),)  # the first starts at 0
    title: str = ""
    author: str = ""
    cover: bytes | None = None  # JPEG or PNG

    def feed(self) -> Feed:
        return BookFeed(self.text, [chapter.start for chapter in self.chapters])

    def chapter_title(self, index: int) -> str:
        """What comes before the first heading goes by the book's name."""
        return self.chapters[index].title or (f"{self.title} {index + 1}".strip() if index else self.title)

    def rewritten(self, rewrite: Callable[[str], str]) -> "Book":
        texts = list(map(rewrite, self._texts()))
        starts = accumulate(map(len, texts), initial=0)
        chapters = tuple(Chapter(start, each.title) for start, each in zip(starts, self.chapters, strict=False))
        return replace(self, text="".join(texts), chapters=chapters)

    def reads_alike_in_chapters(self) -> bool:
        """It does not where a chapter begins inside a paragraph, a comment or their like."""
        if len(self.chapters) == 1:
            return True
        apart = (part for text in self._texts() for part in paragraph_parts([text]))
        whole = paragraph_parts([self.text])
        return all(one == other for one, other in zip_longest(filter(None, apart), filter(None, whole)))

    def _texts(self) -> Iterator[str]:
        return (piece for piece in self.feed().pieces() if isinstance(piece, str))


def chapters_of(text: str, marks: Iterable[Chapter]) -> tuple[Chapter, ...]:
    """From the places that name a chapter, in order. One that has no words joins the next, or else the one before."""
    chapters = tuple(_with_words(text, [Chapter(0, ""), *marks, Chapter(len(text), "")]))
    return chapters or (Chapter(0, ""),)


def one_line(title: str) -> str:
    """As it goes into tags, file names and progress."""
    return " ".join(_NO_TEXT.sub("", visible(title)).split())[:MAX_TITLE_CHARACTERS].rstrip()


def _with_words(text: str, marks: list[Chapter]) -> Iterator[Chapter]:
    start = 0
    for mark, following in pairwise(marks):
        if any(paragraphs(text[mark.start : following.start])):
            yield Chapter(start, one_line(mark.title))
            start = following.start
