"""Work grows in step with the text. It is counted here, and timed by benchmarks/scaling.py."""

import random
import sys
from collections import deque
from functools import cache
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.gateway.voices.cut import cut_transcript
from f5serve.streaming.chunker import Chunker, plan_chunks
from f5serve.text import chinese, coverage, paragraphs, splitting
from f5serve.text.alignment import find_place
from f5serve.text.feed import Signal
from f5serve.text.lexicon import Lexicon
from f5serve.text.normaliser import Normaliser
from f5serve.text.sentences import WINDOW
from f5serve.text.splitting import Budget, split
from tests.support.texts import passage, plan_job_chunks, prose, quick, request

pytestmark = pytest.mark.slow

NORMALISER = Normaliser("en", {"harbour": "har bur"})
HOSTILE = [*"1$½x长*\n「。“\u0301🎉", "1:00 ", "Dr. ", "[a](", "> ", "the ", "\n\n"]
few = settings(quick, max_examples=8)
units = prose.map(lambda text: text[:80] + " ") | st.lists(st.sampled_from(HOSTILE), min_size=1, max_size=4).map(
    lambda parts: "a" + "".join(parts)
)


def calls(work):
    """How many functions `work` calls, built-in ones included."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(before)
    return count


def filled(unit, size):
    return (unit * size)[:size]


@few
@given(units)
def test_planning_ten_times_the_text_takes_about_ten_times_the_calls(unit):
    def cost(size):
        return calls(lambda: deque(plan_chunks(filled(unit, size), *request(NORMALISER), streaming=True), 0))

    cost(1_000)  # fills the caches
    assert cost(10_000) < 16 * cost(1_000)


def feed_by_character(text):
    chunker = Chunker(*request(NORMALISER), streaming=True)
    for character in text:
        chunker.feed(character)
        deque(chunker.ready(), 0)


@pytest.mark.parametrize("unit", [passage(30) + " ", "the ", "x", "> ", "[a", "\n", "“Go. "], ids=lambda unit: unit[:4])
def test_a_text_fed_a_character_at_a_time_takes_calls_in_step_with_its_length(unit):
    feed_by_character("*a* b")  # loads the Markdown parser
    short, long = (calls(lambda size=size: feed_by_character(filled(unit, size))) for size in (WINDOW, 3 * WINDOW))
    assert long < 4.5 * short


@pytest.mark.parametrize("unit", ["[a", "🎉", "-"])
def test_what_stays_unsettled_is_not_scanned_again_for_each_piece(monkeypatch, unit):
    scanned, scan = [], paragraphs.split_settled
    monkeypatch.setattr(paragraphs, "split_settled", lambda text: scanned.append(len(text)) or scan(text))
    feed_by_character("a" + filled(unit, 5_000))
    assert sum(scanned) < 70 * 5_000


@pytest.mark.parametrize("word", ["{} ", "${}.50, ", "{} km and "])
def test_subtitles_of_one_sentence_of_numbers_take_calls_in_step_with_its_length(word):
    def cost(size):
        text = "".join(word.format(7_919 * index % 1_000) for index in range(size))[:size]
        return calls(lambda: [chunk.written for chunk in plan_job_chunks(text, *request(NORMALISER))])

    cost(WINDOW)  # fills the caches
    assert cost(WINDOW) < 6.5 * cost(WINDOW // 4)


@pytest.mark.parametrize("unit", ["the ferry left ", "长", "- - - - a "])
def test_cutting_a_transcript_takes_calls_in_step_with_its_length(unit):
    def cost(size):
        text = filled(unit, size)
        return calls(lambda: cut_transcript(text, text[: size // 3], text[size // 3 : size // 2]))

    assert cost(5_000) < 16 * cost(500)


def test_a_lexicon_takes_no_more_look_ups_for_having_many_entries_of_many_lengths():
    source, text = random.Random(0), passage(200)
    words = ["".join(source.choices("etaoinshr", k=1 + index % 300)) for index in range(3_000)]
    small, large = (Lexicon(dict.fromkeys(some, "x")) for some in (words[:3], words))
    assert calls(lambda: large.apply(text)) < 2 * calls(lambda: small.apply(text))


def test_a_very_long_sentence_is_not_measured_again_for_each_chunk(monkeypatch):
    measured = []
    monkeypatch.setattr(splitting, "size", lambda text: measured.append(len(text)) or len(text.encode()))
    text = "word " * 10_000
    *found, _ = split([text, Signal.END], lambda: Budget(0, 200, 200, 200), "en")
    assert "".join(words for words, _ in found) == text
    assert sum(length for length in measured if length > 200) < 5 * len(text)  # a cut measures within its chunk


def test_coverage_looks_for_a_bounded_number_of_stand_ins(monkeypatch):
    asked = []
    monkeypatch.setattr(coverage, "stand_in", lambda letter, knows: asked.append(letter) or letter)
    coverage.check_coverage("".join(map(chr, range(0x20000, 0x28000))), "a")
    assert len(asked) == 5_000


@pytest.mark.parametrize("unit", ["\n", "a\n", "*\n\n", "The ferry left. ", "word "])
def test_the_calls_from_one_sentence_to_the_next_do_not_grow_with_the_text(unit):
    def longest(size):
        sentences = chain.from_iterable(NORMALISER.read(filled(unit, size) + "a", "en"))
        return max(calls(lambda: next(sentences, None)) for _ in range(6))

    assert longest(100_000) < 1.2 * longest(10_000)


def test_a_sentence_full_of_chinese_numbers_is_read_in_steps(monkeypatch):
    read = []
    monkeypatch.setattr(chinese, "normalizer", lambda: lambda clause: read.append(clause) or clause.replace("1", "一"))
    text, sentences = "共1人，" * 400, []
    for sentence in next(Normaliser().read(text, "zh")):
        assert len("".join(read)) < 450
        read.clear()
        sentences.append(sentence)
    assert [each[:2] for each in sentences if any(each)] == [(text, text.replace("1", "一"))]


@quick
@given(st.text("abc", max_size=12), st.text("abc", min_size=1, max_size=12))
def test_likeness_is_the_share_of_the_longest_common_subsequence(one, other):
    @cache
    def common(a, b):
        if not (a and b):
            return 0
        return 1 + common(a[1:], b[1:]) if a[0] == b[0] else max(common(a[1:], b), common(a, b[1:]))

    assert find_place(one, [len(one)], other, "") == (len(one), 2 * common(one, other) / len(one + other))
