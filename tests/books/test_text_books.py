import re

import pytest

from f5serve.books.reading import read_book
from tests.support.epubs import picture, spoken

PROSE = "Nobody on the deck had much to say, and the gulls followed us for a mile."


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", newline="\n"):
        (tmp_path / "ferry.md").write_text(text, encoding, newline=newline)
        return read_book(tmp_path / "ferry.md")

    return read


@pytest.mark.parametrize(
    ("lines", "titles"),
    [
        ("# A|x|## A1|x|# *B*|x", ["A", "B"]),
        ("# Tale|x|## A|x|### A1|x|## B ##|x", ["Tale", "A", "B"]),
        ("x|# Part One|## A|x|# Part Two|## B|x", ["ferry", "Part One", "A", "Part Two", "B"]),
        ("A\n===|x|---|x|B\n===|x", ["A", "B"]),
        ("# A|```sh\n# code\n\n# more\n```|<!-- cut\n\n# Gone\n\n-->|~~~|# B|~~~|#hashtag", ["A", "B"]),
        ("# A|<!-- never closed|[voice:bo] # B|x", ["A", "B"]),
        ("# A|x|# ***|# B|x|# ![](end.png)", ["A", "B"]),
        ("x|Chapter 1|x|CHAPTER XIV. The Sea|x|  Chapter Twenty-One: Home|x|Epilogue|x", None),
        ("x|CHAPTER I.\nThe Sea|x|**Chapter 2**|x", ["ferry", "CHAPTER I. The Sea", "Chapter 2"]),
        ("Chapter 1\nx\nChapter 2\nx\n", ["Chapter 1", "Chapter 2"]),
        ("第一章 出发\n　　下雨了。\n第十二章\n　　天晴了。\n", ["第一章 出发", "第十二章"]),
        ("Kapitel 1|x|Глава 2|x|Capítulo III|x", ["Kapitel 1", "Глава 2", "Capítulo III"]),
        ("Part 1|Chapter 1|x|Part 2|Chapter 1|x", ["Part 1", "Chapter 1", "Part 2", "Chapter 1"]),
        (
            "Contents|Chapter 1. A\nChapter 2. B|x|Chapter 1. A|x|Chapter 2. B|x",
            ["ferry", "Chapter 1. A", "Chapter 2. B"],
        ),
        ("Chapter 3 shows why.|As we saw in\nChapter 3.|Part of it.|Book one seat.|chapter 4|Part I left", ["ferry"]),
        ("Book I. (Folio) is the first of those in which the whales are put\nx\nx", ["ferry"]),
        ("# Tale|## Chapter 1|x|## Chapter 2|x|# Thanks|x", ["Tale", "Chapter 1", "Chapter 2", "Thanks"]),
        ("# A|## Chapter aims|x|# B|## Chapter aims|x", ["A", "B"]),
        ("# A|x|# B|x|# Notes|## Chapter 1|x|## Chapter 2|x", ["A", "B", "Notes"]),
        ("Chapter 1|x|# # #|x|# * * *|x|Chapter 2|x", ["Chapter 1", "Chapter 2"]),
        ("# A|x|# # #|x|# B|x", ["A", "B"]),
        ("Chapter\xa01|x|Chapter\t2|x", ["Chapter 1", "Chapter 2"]),
        ("by Ann\nChapter 1\nx\nIt was—\nChapter 2 - Home\nx", ["ferry", "Chapter 1", "Chapter 2 - Home"]),
        ("As we saw in\nChapter 3: it rained.|x", ["ferry"]),
        ("<html><body><p>x</p>|# A|# B", ["ferry"]),
    ],
)
def test_chapters_begin_at_headings_or_else_at_chapter_lines(read, lines, titles):
    paragraphs = [
        "\n".join(PROSE if line == "x" else line for line in paragraph.split("\n")) for paragraph in lines.split("|")
    ]
    book = read(text := "\n\n".join(paragraphs))
    named = titles or ["ferry", *(each.strip() for each in paragraphs if each != PROSE)]
    assert [title for title, *_ in spoken(book)] == named
    assert book.text == text


@pytest.mark.parametrize(
    "top",
    [
        "---\ntitle: 'Café: 1984'\nauthor:\n  - name: Ann\n  - Bo\ncover: art/front.png\n---\n",
        '\n+++\ntitle = "Café: 1984"\nauthors = ["Ann", "Bo"]\ncover-image = "art/front.png"\n+++\n',
    ],
)
@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_front_matter_gives_the_title_author_and_cover(read, tmp_path, top, saved):
    (tmp_path / "art").mkdir()
    (tmp_path / "art/front.png").write_bytes(picture())
    book = read(f"{top}\n# A\n\nRain.\n\n# B\n\nSun.\n", *saved)
    assert (book.title, book.author, book.cover) == ("Café: 1984", "Ann, Bo", picture())
    assert spoken(book) == [("A", "A", "Rain."), ("B", "B", "Sun.")]


def test_a_headings_attributes_are_not_spoken(read):
    book = read("# **A** {#a}\n\nA set {-1}\n\n## B {.unnumbered} \n\nC {-}\n===\n\nSun.\n")
    assert spoken(book) == [("A", "A", "A set {-1}", "B"), ("C", "C", "Sun.")]


def test_a_title_may_be_a_header_line_or_a_lone_heading(read):
    book = read("An eBook.\n\nTitle: The \x1b[31mFerry\n\nAuthor: Ann Lee\n\nRain.")
    assert (book.title, book.author) == ("The Ferry", "Ann Lee")
    assert read("# The Ferry\n\n## A\n\n## B\n").title == "The Ferry"


@pytest.mark.parametrize(
    ("entry", "warning"),
    [
        ("title: a: b", "front matter .* is ignored"),
        ("cover: gone.png", "no file in or below"),
        ("cover: ../outside.png", "no file in or below"),
        ("cover: ferry.md", "not a JPEG or PNG"),
    ],
)
def test_a_fault_in_front_matter_is_a_warning(tmp_path, caplog, entry, warning):
    (tmp_path / "outside.png").write_bytes(picture())
    (path := tmp_path / "book/ferry.md").parent.mkdir()
    path.write_text(f"---\n{entry}\n---\nRain.")
    book = read_book(path)
    assert (spoken(book), book.cover) == ([("ferry", "Rain.")], None)
    assert re.search(warning, caplog.text)
