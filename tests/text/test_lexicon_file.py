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
