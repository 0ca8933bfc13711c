"""From a file to a book."""

from pathlib import Path

from f5serve.books.book import Book, chapters_of, one_line
from f5serve.books.chapter_lines import chapter_lines
from f5serve.books.epub.archive import is_epub
from f5serve.books.epub.package import read_epub
from f5serve.books.front_matter import read_front_matter
from f5serve.books.headings import chapter_headings, markdown_headings, without_attributes
from f5serve.text.files import read_text
from f5serve.text.markup.source import is_page
from f5serve.text.screening import screen


def read_book(path: Path, encoding: str | None = None) -> Book:
    """`encoding` is for a text file. A book that names no title goes by its file's name."""
    if is_epub(path):
        return read_epub(path)
    text, name = read_text(path, encoding), one_line(path.stem)
    screen(text)
    if is_page(text.lstrip("\n ")):  # a part of it would be taken for Markdown
        return Book(text, title=name)
    text = without_attributes(text)
    front = read_front_matter(text, path)
    title, marks = chapter_headings(list(markdown_headings(text, front.end)))
    if len(marks) < 2:
        marks = sorted([*marks, *chapter_lines(text, front.end)])
    return Book(
        text, chapters_of(text, marks), one_line(front.title or title) or name, one_line(front.author), front.cover
    )
