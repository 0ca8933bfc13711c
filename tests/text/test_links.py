"""Each spoken word knows the words that it was written as."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve.streaming.chunker import plan_chunks
from f5serve.text.links import Edit, LinkedText
from f5serve.text.normaliser import Normaliser
from tests.support.texts import letters, prose, quick, request

NORMALISER = Normaliser("auto", {"Nguyen": "Win", "New York": "the Big Apple", "harbour": "har bur", "重庆": "崇庆"})


def respelt(text):
    chunks = plan_chunks(text, *request(NORMALISER), streaming=False)
    pairs = [(written.strip(), spoken.strip()) for chunk in chunks for written, spoken in chunk.words]
    return {written: spoken for written, spoken in pairs if written != spoken}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nobody came at all.", {}),
        ("Nguyen paid $12.50 today.", {"Nguyen": "Win", "$12.50": "twelve dollars and fifty cents"}),
        ("It cost $5 million in New York.", {"$5 million": "five million dollars", "New York.": "the Big Apple."}),
        ("My PIN is 7093 now.", {"7093": "seven zero nine three"}),
        ("We saw **3** of them.", {"3": "three"}),
        ("共有47人来自重庆。", {"47": "四十七", "重庆。": "崇庆。"}),
    ],
)
def test_only_the_words_that_are_respelt_differ(text, expected):
    assert respelt(text) == expected


@quick
@given(prose, st.sampled_from([0.25, 1]))
def test_the_words_add_up_to_both_texts_wherever_chunks_are_cut(text, speed):
    normaliser = Normaliser("en", NORMALISER.lexicon)
    chunks = list(plan_chunks(text, *request(normaliser, speed=speed), streaming=True))
    assert all("".join(word.spoken for word in chunk.words).strip() == chunk.text for chunk in chunks)
    assert letters("".join(chunk.written for chunk in chunks)) == letters(text)


def test_a_sentence_of_numbers_is_cut_at_the_same_words_in_writing_as_in_speech():
    text = ", ".join(str(101 + 7 * index) for index in range(100))
    chunks = list(plan_chunks(text, *request(language="en"), streaming=True))
    assert len(chunks) > 5
    for chunk in chunks:
        assert next(plan_chunks(chunk.written, *request(language="en"), streaming=False)).text == chunk.text


_ROUNDS = st.lists(st.tuples(st.sampled_from(["a", "b+", "a b", " ", "(?=c)", "c$"]), st.text("abc ", max_size=4)))


@quick
@given(st.text("abc ", min_size=1), _ROUNDS)
def test_any_edits_give_what_re_sub_gives_and_lose_no_written_character(written, rounds):
    linked, text = LinkedText.of(written), written
    for pattern, words in rounds[:4]:
        linked, text = linked.sub(re.compile(pattern), lambda _, words=words: words), re.sub(pattern, words, text)
    assert ["".join(side) for side in zip(*linked.words(), strict=True)] == [written, text]


def test_what_an_edit_wrote_is_not_as_written_even_if_it_is_the_same():
    linked = LinkedText.of("AB CD").edited([Edit(0, 2, "AB")])
    assert (linked.is_as_written(0, 2), linked.is_as_written(2, 5)) == (False, True)
