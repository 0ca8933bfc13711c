import pytest

from f5serve import InputError
from f5serve.text.lexicon_file import read_lexicon

VERSION_1 = "# lexicon version 1\n\n# Names\nNguyen = Win\nsql\tsequel\nNew  York \t= Noo York\nC++=see plus plus\n"
ENTRIES = {"Nguyen": "Win", "sql": "sequel", "New York": "Noo York", "C++": "see plus plus"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_file_opens_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "words.txt").write_text(VERSION_1, encoding, newline="\r\n")
    assert read_lexicon(tmp_path / "words.txt") == ENTRIES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a = b\njust words\n", "line 2: expected 'written = spoken'"),
        ("a =\n", "line 1: expected"),
        ("a = b\n\na = c\n", "line 3: 'a' is already spoken as 'b'"),
        ("# lexicon version 2\n", "version 2 lexicon"),
        ("a = " + "b" * 1_001, "line 1 has 1,001 characters on one side, and the limit is 1,000"),
    ],
)
def test_a_bad_line_is_named(tmp_path, content, message):
    (tmp_path / "words.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_lexicon(tmp_path / "words.txt")


def read(tmp_path, content):
    (tmp_path / "words.txt").write_text(content, "utf-8", newline="\r\n")
    return read_lexicon(tmp_path / "words.txt")


@pytest.mark.parametrize(
    "line",
    [
        "sql = sequel # the language",
        "sql = sequel  #the language, a = b",
        "sql = sequel // the language",
        "sql = sequel ; the language",
        "sql = sequel\tnoun",
        "sql = sequel = noun",
        "sql=sequel=noun",
        "sql\tsequel\tnoun",
        'sql\tsequel\t"a noun, mostly"',
        "sql,sequel,noun",
    ],
)
def test_a_comment_or_third_column_is_left_out_and_logged(tmp_path, caplog, line):
    caplog.set_level("INFO", "f5serve")
    assert read(tmp_path, f"\n{line}\n") == {"sql": "sequel"}
    assert "first on line 2" in caplog.text


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("C sharp", "C#"),
        ("C#", "C sharp"),
        ("hash", "#"),
        ("pound key", "the #"),
        ("top hit", "hit #1"),
        ("the # key", "the pound key"),
        ("=", "equals"),
        ("//", "slash slash"),
        ("energy", "E=mc2"),
        ("site", "https://example.com"),
        ("e.g.,", "for example,"),
        ("1,5", "one; a half"),
        ('"Bob"', "Robert"),
        ("Bob", '"Robert"'),
        ('12"', "twelve inches"),
    ],
)
def test_signs_that_belong_to_an_entry_are_kept(tmp_path, written, spoken):
    assert read(tmp_path, f"{written} = {spoken}\n") == {written: spoken}


@pytest.mark.parametrize(
    "content",
    [
        'Written\tSpoken\t\nsql\tsequel\t\n\t\t\nJr\t"the ""young"", one"\t\n',
        '"sql"\t"sequel"\n"Jr"\t"the ""young"", one"\n',
        'word,pronunciation,note\nsql,sequel,\n,,\nJr,"the ""young"", one",a = b\n',
        'sep=;\n# lexicon version 1;\nsql;sequel\nJr;"the ""young"", one"\n',
        '"# Names, and more"\nsql = sequel\n"Jr = the ""young"", one"\n',
        'spoken,written\nsequel,sql\n"the ""young"", one",Jr\n',
        'sql = sequel;;\n"Jr = the ""young"", one";;\n',
        'sql＝sequel\nJr ＝ the "young", one\n',
    ],
)
def test_a_lexicon_from_a_spreadsheet_reads_like_a_typed_one(tmp_path, content):
    assert read(tmp_path, content) == {"sql": "sequel", "Jr": 'the "young", one'}


@pytest.mark.parametrize("content", ["a = b\nc, d\n", "a = b, c\nd, e\n", "a,b\nc\nd,e\n", "a,b\nc,\n", 'a,b\nc,"d\n'])
def test_a_bad_row_is_named(tmp_path, content):
    with pytest.raises(InputError, match="line 2: expected"):
        read(tmp_path, content)
