from dataclasses import replace

import pytest

from f5serve.core.settings import Settings
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.lexicon import Lexicon
from f5serve.text.normaliser import Normaliser

ENTRIES = {"Nguyen": "Win", "sql": "sequel", "New York": "Noo York", "C++": "see plus plus"}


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
    assert sentence[:2] == ("My 401k has 2.", "My four oh one kay has two.")


@pytest.mark.parametrize("entry", ["caf\u00e9", "cafe\u0301"])
def test_accents_match_however_they_were_typed(entry):
    assert Lexicon({entry: "caffay"}).apply("Caf\u00e9, cafe\u0301, cafe") == "caffay, caffay, cafe"
