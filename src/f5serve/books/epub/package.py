"""An EPUB's package file: the order of its pages, its table of contents, and its title, author and cover."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from f5serve.books.book import Book, Chapter, chapters_of, one_line
from f5serve.books.cover import checked_cover
from f5serve.books.epub.archive import Archive, open_archive
from f5serve.books.epub.page import START, Page, is_mostly_links
from f5serve.books.epub.xml import words_in
from f5serve.books.headings import Heading, chapter_headings
from f5serve.core.errors import InputError
from f5serve.text.paragraphs import paragraphs
from f5serve.text.screening import screen

log = logging.getLogger(__name__)

_CONTAINER = "META-INF/container.xml"
_NCX = "application/x-dtbncx+xml"


def read_epub(path: Path) -> Book:
    with open_archive(path) as archive:
        package = _Package(archive)
        text, marks = _started(*package.pages())
        screen(text)
        if not any(paragraphs(text)):
            raise InputError("it has no words to speak. Pictures of pages are not read")
        try:
            cover = package.cover()
        except InputError as error:
            log.warning("The cover of %s is left out: %s. Give one with --cover", path, error)
            cover = None
    return Book(text, chapters_of(text, marks), one_line(package.title() or path.stem), package.author(), cover)


class _Package:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        if (found := archive.xml(_CONTAINER).find(".//rootfile[@full-path]")) is None:
            raise InputError(f"it is damaged: {_CONTAINER} names no package file")
        self._name = archive.resolve("", found.attrib["full-path"])
        self._root = archive.xml(self._name)
        self._items = {item.get("id"): item for item in self._root.iterfind("manifest/item[@href]")}

    def title(self) -> str:
        return words_in(self._root.find("metadata//title"))

    def author(self) -> str:
        """A translator or an illustrator is a creator too."""
        roles = {
            each.get("refines"): words_in(each) for each in self._root.iterfind("metadata//meta[@property='role']")
        }
        creators = self._root.findall("metadata//creator")
        authors = [each for each in creators if each.get("role", roles.get(f"#{each.get('id')}", "aut")) == "aut"]
        return one_line(", ".join(filter(None, map(words_in, authors or creators))))

    def cover(self) -> bytes | None:
        name = self._having("properties", "cover-image")
        if not name and (older := self._root.find("metadata//meta[@name='cover']")) is not None:
            item = self._items.get(reference := older.get("content", ""))
            name = self._resolve(reference if item is None else item.attrib["href"])
        return checked_cover(self._archive.read(name), name) if name else None

    def pages(self) -> tuple[str, list[Chapter]]:
        """Their HTML, and where chapters begin in it: by the table of contents, or else by headings, or by files."""
        entries = defaultdict(list)
        for name, fragment, title in self._contents():
            entries[name].append((fragment, title))
        lists = {self._resolve(each.get("href", "")) for each in self._root.iterfind("guide/reference[@type='toc']")}
        written, at = [], 0
        listed, headings, files = list[Chapter](), list[Heading](), list[Chapter]()
        for name in dict.fromkeys(self._spine()):
            root = self._archive.xml(name)
            if name in lists and is_mostly_links(root):
                continue
            page = Page(root)
            # Of two entries at one place, such as a part and its first chapter, the inner one stays.
            places = {page.anchors.get(fragment, 0): title for fragment, title in entries[name]}
            listed += [Chapter(at + place, title) for place, title in sorted(places.items())]
            headings += [heading._replace(start=at + heading.start) for heading in page.headings]
            files.append(Chapter(at, ""))
            written.append(page.html)
            at += len(page.html)
        headed = chapter_headings(headings)[1]
        return "".join(written), next((each for each in (listed, headed) if len(each) > 1), listed or headed or files)

    def _spine(self) -> Iterator[str]:
        for reference in self._root.iterfind("spine/itemref"):
            if (item := self._items.get(reference.get("idref"))) is None:
                raise InputError(f"it is damaged: its manifest lacks the page {reference.get('idref')!r:.200}")
            if reference.get("linear") != "no" and not item.get("media-type", "").startswith("image/"):
                yield self._resolve(item.attrib["href"])

    def _contents(self) -> Iterator[tuple[str, str, str]]:
        """Each entry's file, fragment and title, at any depth. EPUB 3 has a nav, and EPUB 2 an NCX."""
        links, name = [], self._having("properties", "nav")
        if name in self._archive:
            navs = (nav for nav in self._archive.xml(name).iter("nav") if "toc" in nav.get("type", "toc").split())
            if (nav := next(navs, None)) is not None:
                links = [(link.get("href"), words_in(link)) for link in nav.iter("a")]
        if not links and (name := self._having("media-type", _NCX)) in self._archive:
            for point in self._archive.xml(name).iter("navpoint"):
                links += [(each.get("src"), words_in(point.find("navlabel"))) for each in point.iterfind("content")]
        for href, title in links:
            if href:
                yield self._archive.resolve(name, href), unquote(href.partition("#")[2]), title

    def _having(self, attribute: str, value: str) -> str:
        found = (item for item in self._items.values() if value in item.get(attribute, "").split())
        return next((self._resolve(item.attrib["href"]) for item in found), "")

    def _resolve(self, href: str) -> str:
        return self._archive.resolve(self._name, href)


def _started(html: str, marks: list[Chapter]) -> tuple[str, list[Chapter]]:
    """With START before the text and before each mark, since each chapter is read by itself."""
    places = [0, *(mark.start for mark in marks), len(html)]
    moved = [mark._replace(start=mark.start + count * len(START)) for count, mark in enumerate(marks, 1)]
    return "".join(START + html[start:end] for start, end in pairwise(places)), moved
