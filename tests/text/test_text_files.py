import codecs
import textwrap
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.checkpoint.config import read_yaml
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
        "Raport i sistemit të postës",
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


PAGE = '<!DOCTYPE html>\n<html lang="en"><head><title>The ferry</title><!-- <meta charset="cp866"> -->\n'


@pytest.mark.parametrize(
    "head",
    [
        PAGE + '<meta charset="{}">',
        PAGE + '<META HTTP-EQUIV="Content-Type" CONTENT="text/html; charset={}">',
        '<?xml version="1.0" encoding="{}"?>\n' + PAGE,
    ],
    ids=["meta", "http-equiv", "xml"],
)
@pytest.mark.parametrize(
    ("claim", "encoding", "line"),
    [
        ("windows-1250", "cp1250", "Żółty prom odpłynął."),
        ("iso-8859-2", "iso8859-2", "Žlutý kůň"),
        ("koi8-r", "koi8-r", "Щука"),
        ("iso-8859-1", "cp1252", TEXT),
        ("utf-8", "cp1252", "Søren"),
        ("windows-1250", "utf-8", "Żółty prom"),
    ],
    ids=lambda value: ascii(value)[:14],
)
def test_a_short_page_is_read_as_it_declares_unless_its_bytes_show_otherwise(tmp_path, head, claim, encoding, line):
    page = (
        f"{head.format(claim)}\n<link rel='stylesheet' href='style/page.css'></head><body><p>{line}</p></body></html>"
    )
    (tmp_path / "a.html").write_text(page, encoding)
    assert read_text(tmp_path / "a.html") == page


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
        "今天天气很好，我们去公园散步吧。".encode() * 9 + b"\xff" + "好。".encode(),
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


POLISH = "Żółty prom odpłynął wcześnie rano. Dzieci stały na brzegu i długo patrzyły, jak znika za wyspą.\n"


@pytest.mark.parametrize("head", ["", "=" * 3_000 + "\n", "The ferry left.\n" * 3_000], ids=["bare", "rule", "preface"])
@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("cp1250", POLISH),
        ("cp1251", "Паром ушёл рано утром. Дети стояли на берегу и долго смотрели ему вслед.\n"),
        ("cp1253", "Το πλοίο έφυγε νωρίς το πρωί. Τα παιδιά στέκονταν στην ακτή και το κοιτούσαν.\n"),
        ("cp1254", "Vapur sabah erkenden kalktı. Çocuklar kıyıda durmuş, adanın arkasında kayboluşunu izliyordu.\n"),
        ("gbk", "渡船一早就开走了。孩子们站在岸边，看了很久。\n"),
        ("shift_jis", "船は朝早く出ました。子どもたちは岸に立って、長いあいだ見ていました。\n"),
    ],
)
def test_a_book_in_another_code_page_is_read(tmp_path, head, encoding, line):
    (tmp_path / "a.txt").write_text(head + line * 20, encoding)
    assert read_text(tmp_path / "a.txt") == head + line * 20


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("cp1257", "Keltas išplaukė anksti rytą. Vaikai stovėjo ant kranto ir ilgai žiūrėjo į jūrą už salų.\n"),
        ("mac_roman", "Le bac était déjà parti. Les élèves, restés près de la jetée, le regardaient s’éloigner.\n"),
    ],
)
def test_a_doubtful_file_with_many_accents_is_refused(tmp_path, encoding, line):
    (tmp_path / "a.txt").write_text(line * 20, encoding)
    with pytest.raises(InputError, match="is unclear"):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize("line", ["città = cheetah\nperò = pair oh", "Þór = Thor", "Søren = Sir en", "naïve = nah eve"])
def test_windows_1252_keeps_a_close_call(tmp_path, line):
    (tmp_path / "a.txt").write_text(line, "cp1252")
    assert read_text(tmp_path / "a.txt") == line


def test_a_few_words_of_another_script_are_not_taken_for_windows_1252(tmp_path):
    (tmp_path / "a.txt").write_text("Щука = the pike\n", "cp1251")
    with pytest.raises(InputError, match=r"is unclear.*--encoding"):
        read_text(tmp_path / "a.txt")
    assert read_text(tmp_path / "a.txt", "windows-1251") == "Щука = the pike\n"


@pytest.mark.parametrize(
    ("encoding", "logged"), [("utf-8", None), ("utf-8-sig", None), ("cp1250", "cp1250"), ("utf-16", "utf-16")]
)
def test_an_encoding_other_than_utf_8_is_logged_once(tmp_path, caplog, encoding, logged):
    (tmp_path / "a.txt").write_text(POLISH * 20, encoding)
    assert read_text(tmp_path / "a.txt") == read_text(tmp_path / "a.txt")
    assert caplog.messages == ([f"Reading {tmp_path / 'a.txt'} as {logged}"] if logged else [])


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("klingon", "'klingon' is not a text encoding"),
        ("base64", "'base64' is not a text encoding"),
        ("utf-8", "not plain text in utf-8: line 2"),
    ],
)
def test_a_given_encoding_must_exist_and_fit(tmp_path, encoding, message):
    (tmp_path / "a.txt").write_text(f"Title\n{POLISH}", "cp1250")
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "a.txt", encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_stray_nul_is_named_by_line(tmp_path, encoding):
    (tmp_path / "a.txt").write_text(f"{TEXT}\0{TEXT * 9}", encoding)
    with pytest.raises(InputError, match=r"line 4 has the control character '\\x00'"):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize("encoding", [None, "cp1252"])
@pytest.mark.parametrize(
    ("data", "name"),
    [
        (rb"{\rtf1\ansi Hello.\par}", "RTF"),
        (b"%PDF-1.4\n1 0 obj\n", "PDF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(64), "Word"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image/png"),
        (b"GIF89a\x01\0\x01\0\x80\0\0", "image/gif"),
        (b"RIFF\x24\x08\0\0WAVEfmt \x10\0\0\0", "audio/wav"),
        ({"[Content_Types].xml": "<Types/>", "word/document.xml": "Hello."}, "Word"),
        ({"mimetype": "application/epub+zip"}, "epub"),
        ({"mimetype": "application/vnd.oasis.opendocument.text"}, "opendocument"),
        ({"book.txt": "Hello."}, "zip"),
    ],
)
def test_another_format_is_named(tmp_path, data, name, encoding):
    if isinstance(data, bytes):
        (tmp_path / "a.txt").write_bytes(data)
    else:
        with zipfile.ZipFile(tmp_path / "a.txt", "w") as archive:
            for member, content in data.items():
                archive.writestr(zipfile.ZipInfo(member), content)
    with pytest.raises(InputError, match=f"not plain text, but .*{name}"):
        read_text(tmp_path / "a.txt", encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("start", ["GIF89a is a format.", "%PDF- opens a PDF.", "%PDF-1.7 is a version."])
def test_text_may_start_with_a_formats_signature(tmp_path, start, encoding):
    (tmp_path / "a.txt").write_text(f"{start} {TEXT}", encoding)
    assert read_text(tmp_path / "a.txt") == f"{start} {TEXT}"


@pytest.mark.parametrize(
    "text", ['# Settings\nmodel = "F5TTS_v1_Base"\nref_text = "Note: hi"\n', "[voices.a]\nspeed=1"]
)
def test_toml_given_as_a_config_is_named(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=r"is TOML.*--toml"):
        read_yaml(tmp_path / "a.toml")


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
        ("Buy:\n- milk\n- [x] two\n  eggs\n1. bread", ["Buy:", "milk", "two eggs, done", "1. bread"]),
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
