from dataclasses import replace

import pytest

from f5serve import InputError
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser

DEPLOYED = replace(F5_TTS, normaliser=Normaliser("en", {"Nguyen": "Win", "New York": "Noo York", "SQL": "sequel"}))


def spoken(text, lexicon):
    paragraphs = DEPLOYED.for_request(lexicon, text).normaliser.read(text, "en")
    return "".join(sentence.spoken for paragraph in paragraphs for sentence in paragraph)


def test_it_lies_over_the_deployments_and_the_longest_entry_still_wins():
    text = "Nguyen of New York has 2 SQL books from York."
    own = {"sql": "ess cue ell", " York ": "Yawk", "books": "3  tomes"}
    assert spoken(text, own) == "Win of Noo York has two ess cue ell three tomes from Yawk."
    assert spoken(text, None) == spoken(text, {}) == "Win of Noo York has two sequel books from York."


def test_a_short_word_may_have_a_long_spelling():
    assert spoken("Say π.", {"π": "the ratio of a circle to its width"}) == "Say the ratio of a circle to its width."


@pytest.mark.parametrize(
    ("lexicon", "message"),
    [
        ("words.txt", "lexicon must map written words to spoken ones"),
        ({str(number): "a" for number in range(1_001)}, "1,001 entries, and the limit is 1,000"),
        ({"a": "b" * 201}, "entry 'a' has 201 characters on one side, and the limit is 200"),
        ({"a": 5}, "entry 'a' must have text on both sides"),
        ({" ": "b"}, "must have text on both sides"),
        ({"a": "\ud800"}, "not valid Unicode"),
        ({"a": "b" + "\u0301" * 150}, "150 combining marks"),
        ({"a": "b " * 100}, "over 10 times as long"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_one_is_refused_with_the_cause(lexicon, message):
    with pytest.raises(InputError, match=message):
        DEPLOYED.for_request(lexicon, "a " * 2_000)
