import codecs
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.text.files import read_text
from f5serve.text.paragraphs import paragraphs
from tests.support.texts import passage, quick

TEXT = "“Café déjà vu,” she said — for €5.\n\nIt’s naïve.\n"
BOOK = [f"{passage(60)} A well-known man - aged 42. Then - 3. Done.", TEXT.split("\n")[0], passage(30)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_encoding_and_line_end_reads_the_same(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_text(TEXT, encoding, newline=newline)
    assert read_text(tmp_path / "a.txt") == TEXT


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize(
    "line",
    [
        "café = caffay",
        "cafe = café",
        "€ = euro",
        "“Hi” = hello",
        "it’s = its",
        "Zoë\tZoey",
        "Åsa = Oh sa",
        "»Ärger« = x",
    ],
)
def test_a_windows_1252_file_of_one_short_line_is_read(tmp_path, line, end):
    (tmp_path / "a.txt").write_text(line + end, "cp1252")
    assert read_text(tmp_path / "a.txt") == line + end


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("claim", ["utf-8", "utf-16", "windows-1252", "ascii"])
@pytest.mark.parametrize("head", ['<meta charset="{}">', '<?xml version="1.0" encoding="{}"?>', "# coding: {}"])
def test_a_file_that_was_saved_again_may_name_the_wrong_encoding(tmp_path, head, claim, encoding):
    text = f"{head.format(claim)}\n{TEXT}"
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    text = "The ferry left.\n" * 100_000 + TEXT
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["", "\x1b[1mHi\x1b[0m", "a\fb", " \n!\n\x85\n\x1c\n\u2028\n\ufffd\nzh1\nぁ\n𠮶\n"])
def test_odd_characters_are_kept(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text


def test_the_end_mark_of_dos_is_dropped(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"Hi.\r\n\x1a")
    assert read_text(tmp_path / "a.txt") == "Hi.\n"


@pytest.mark.parametrize(
    "data",
    [
        b"RIFF\x24\x08\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00",
        "今天天气很好，我们去公园散步吧。".encode("gbk"),
        "Привет, как твои дела сегодня?".encode("cp1251"),
        "déjà vu, naïve café".encode() + b"\xe9",
        "déjà vu\nnaïve\n".encode() + "café = caffay\n".encode("cp1252"),
        codecs.BOM_UTF16_LE + b"a\x00b",
        ("今天天气很好，我们去公园散步。" * 10 + "\r\n").encode("utf-16-le") * 20,
    ],
)
def test_what_would_read_as_gibberish_is_refused(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.txt is not plain text"):
        read_text(tmp_path / "a.txt")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.txt: No such file"):
        read_text(tmp_path / "gone.txt")


@quick
@given(st.integers(20, 120), st.sampled_from(["\n", "\r\n", " \n"]), st.sampled_from(["", "    ", "\t"]))
def test_hard_wrapping_changes_nothing(width, newline, indent):
    wrapped = "\n\n".join(textwrap.fill(each, width, initial_indent=indent) for each in BOOK)
    assert list(paragraphs(wrapped.replace("\n", newline))) == BOOK


def test_chinese_is_unwrapped_without_spaces_and_indents_open_paragraphs():
    assert list(paragraphs("\u3000\u3000今天天气\n很好。\n\u3000\u3000我们走吧。")) == ["今天天气很好。", "我们走吧。"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Great job 🎉! See you 👨‍👩‍👧 soon ❤️", ["Great job! See you soon"]),
        ("**Bold**, _soft_, `code` and [a link](https://example.com/a)", ["Bold, soft, code and a link"]),
        ("# Title\nText.\n\n* * *\n\n> Quoted\n> words", ["Title", "Text.", "Quoted words"]),
        ("Buy:\n- milk\n- [x] two\n  eggs\n1. bread", ["Buy:", "milk", "two eggs", "1. bread"]),
        ("snake_case is 2 * 3 or ~5", ["snake_case is 2 * 3 or ~5"]),
        ("soft\xadhyphen\u200b and\xa0space", ["softhyphen and space"]),
        ("\x1b[1;32mGreen\x1b[0m text", ["Green text"]),
        ("…", []),
    ],
)
def test_formatting_marks_are_dropped(written, expected):
    assert list(paragraphs(written)) == expected


def test_a_run_of_returns_is_one_line_end_only_before_a_line_feed(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a\r\r\nb" + b"\r" * 100_000 + b"c")
    assert read_text(tmp_path / "a.txt") == "a\nb" + "\n" * 100_000 + "c"


def test_a_file_past_the_limit_is_refused_even_if_it_has_no_end(tmp_path, monkeypatch):
    monkeypatch.setattr("f5serve.text.files.MAX_TEXT_FILE_BYTES", 2**20)
    (tmp_path / "a.txt").write_bytes(b"a" * 2**20)
    assert len(read_text(tmp_path / "a.txt")) == 2**20
    (tmp_path / "a.txt").write_bytes(b"a" * (2**20 + 1))
    for path in (tmp_path / "a.txt", "/dev/zero"):
        with pytest.raises(InputError, match="the limit for a text file is 1 MiB"):
            read_text(path)
