from dataclasses import replace

import pytest

from f5serve import InputError
from f5serve.core.settings import Settings
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.lexicon import Lexicon
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.normaliser import Normaliser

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


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("SQL, Sql and MySQL or sqlite", "sequel, sequel and MySQL or sqlite"),
        ("Nguyen’s nguyen", "Win’s nguyen"),
        ("New York is New", "Noo York is Knew"),
        ("I like C++.", "I like see plus plus."),
        ("don't ask Don", "don't ask Dawn"),
        ("我用SQL去重庆", "我用sequel去崇庆"),
        ("win", "lose"),
    ],
)
def test_whole_words_are_replaced_once(written, spoken):
    assert Lexicon({**ENTRIES, "New": "Knew", "don": "Dawn", "重庆": "崇庆", "win": "lose"}).apply(written) == spoken


def test_the_lexicon_comes_before_numbers_and_travels_with_the_deployment(tmp_path):
    (tmp_path / "words.txt").write_text("401k = four oh one kay\n")
    model = replace(F5_TTS, normaliser=Normaliser(alphabet="abc"))
    normaliser = model.deployed(Settings(language="en", lexicon=str(tmp_path / "words.txt"))).normaliser
    assert Normaliser.described(normaliser.describe()) == normaliser
    [[sentence]] = map(list, normaliser.read("My 401k has 2.", "en"))
    assert sentence == ("My 401k has 2.", "My four oh one kay has two.")


@pytest.mark.parametrize("entry", ["caf\u00e9", "cafe\u0301"])
def test_accents_match_however_they_were_typed(entry):
    assert Lexicon({entry: "caffay"}).apply("Caf\u00e9, cafe\u0301, cafe") == "caffay, caffay, cafe"
