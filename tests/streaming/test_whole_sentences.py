"""Chunks for a model that streams inside them, and has tags of its own."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.core.options import Options
from f5serve.streaming.budgets import FIRST_SENTENCE_SECONDS
from f5serve.streaming.chunker import Chunker, plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.pace import Pace
from tests.support.texts import INSTRUCTED, SENTENCES, letters, passage, plan_job_chunks, prose, quick

PACE = Pace(5.0, "", INSTRUCTED.frame_rate)
OPTIONS = INSTRUCTED.options_for(Options(seed=0))


def chunks(text, info=INSTRUCTED, **options):
    return list(plan_chunks(text, PACE, replace(OPTIONS, **options), info, streaming=True))


def texts(text, info=INSTRUCTED, **options):
    return [chunk.text for chunk in chunks(text, info, **options)]


def test_a_live_chunk_is_a_sentence_and_a_short_one_joins_the_next():
    first, second, short, fourth, last = SENTENCES
    assert texts(f"Hi. {' '.join(SENTENCES)}") == [f"Hi. {first}", second, f"{short} {fourth}", last]


@pytest.mark.parametrize("options", [{"speed": 1.2}, {"speed": 0.5}, {"priority": "bulk"}], ids=str)
def test_chunks_that_come_whole_or_are_not_awaited_are_cut_as_for_any_model(options):
    whole = replace(INSTRUCTED, streams_in_chunk=False)
    assert chunks(passage(80), **options) == chunks(passage(80), whole, **options)
    assert chunks(passage(80)) != chunks(passage(80), whole)


def test_a_long_sentence_is_cut_at_a_clause_only_if_it_comes_first():
    long = ", and ".join(each.rstrip(".?").lower() for each in SENTENCES[:4]).capitalize() + "."
    first, *_, last = chunks(f"{long} {long}")
    assert first.text.endswith(",") and FIRST_SENTENCE_SECONDS / 2 < first.seconds <= FIRST_SENTENCE_SECONDS
    assert last.text == long


@settings(quick, max_examples=40)
@given(prose)
def test_no_letter_is_lost_and_no_chunk_passes_the_window(text):
    planned = chunks(text, language="none")
    assert letters("".join(chunk.text for chunk in planned)) == letters(text)
    assert max(chunk.seconds for chunk in planned) <= INSTRUCTED.window_seconds - PACE.seconds


@pytest.mark.parametrize(
    "text",
    [
        "今天天气很好，我们去公园散步吧。",
        "今朝も電車が遅れたので、コーヒーを飲みました。",
        "오늘 아침에도 기차가 늦어서 걸어갔습니다.",
        "Die Straße ist schön, außer für Bären.",
        "¿Dónde está el niño? ¡Aquí!",
        "L’été à Noël, c’est un cœur naïf.",
        "Perché è così più facile?",
        "Сегодня поезд опоздал, ёж съел всё.",
    ],
    ids=lambda text: ascii(text)[1:13],
)
def test_each_script_reaches_the_model_as_it_is_written(text):
    assert texts(text) == [text]
    assert INSTRUCTED.normaliser.dropped(text, None) == []


def test_chinese_that_is_still_arriving_does_not_wait_to_prove_that_it_is_not_japanese():
    def ready(info):
        chunker = Chunker(PACE, OPTIONS, info, streaming=True)
        chunker.feed("今天天气很好，我们去公园散步吧。然后我们再去吃饭")
        return [chunk.text for chunk in chunker.ready()]

    assert ready(INSTRUCTED) == ["今天天气很好，我们去公园散步吧。"]
    assert ready(replace(INSTRUCTED, normaliser=replace(INSTRUCTED.normaliser, keeps_kanji=False))) == []


@pytest.mark.parametrize(
    ("text", "spoken", "written"),
    [
        ("[breath] Wait 1 [M][IH1][N][AH0][T].", "[breath] Wait one [M][IH1][N][AH0][T].", None),
        ("报道[j][ǐ]予好评[laughter]。", "报道[j][ǐ]予好评[laughter]。", None),
        ("It is <strong>$5</strong> now.", "It is <strong>five dollars</strong> now.", "It is $5 now."),
        ("Say <STRONG>no.</STRONG>", "Say <strong>no</strong>.", "Say no."),
        ('<strong class="a">No</strong>, <b>2</b> [AB1].', "No, two [AB one].", "No, 2 [AB1]."),
        ("<html><strong>No</strong> way.</html>", "No way.", "No way."),
    ],
    ids=range(6),
)
def test_the_models_own_tags_reach_it_and_no_others(text, spoken, written):
    [chunk] = chunks(text)
    assert (chunk.text, chunk.written) == (spoken, written or text)


def test_another_model_reads_those_tags_as_it_always_has():
    f5 = replace(F5_TTS, normaliser=replace(F5_TTS.normaliser, language="en"))
    assert texts("<strong>Oh</strong> [AY1].", f5) == ["Oh [AY one]."]


def test_a_lexicon_may_write_tags_and_changes_none():
    info = INSTRUCTED.with_lexicon({"minute": "[M][IH1][N][AH0][T]", "breath": "breth"})
    assert texts("A minute, a breath [breath].", info) == ["A [M][IH1][N][AH0][T], a breth [breath]."]


def test_a_tag_stays_with_the_sentence_that_it_closes():
    one, two = SENTENCES[:2]
    text, expected = f"<strong>{one}</strong> {two} [laughter]", [f"<strong>{one[:-1]}</strong>.", f"{two} [laughter]"]
    assert texts(text) == [chunk.text for chunk in plan_job_chunks(text, PACE, OPTIONS, INSTRUCTED)] == expected
    assert texts("<strong>No [pause:1s]</strong>") == ["<strong>No", ""]


_PIECES = st.sampled_from(
    ["<strong>", "</strong>", "[breath]", "[IH1]", "We left", "12", ". ", ", ", " ", "\n\n", "好"]
)


@settings(quick, max_examples=60)
@given(st.lists(_PIECES, max_size=12).map("".join), st.integers(1, 6))
def test_tags_give_the_same_words_however_the_text_arrives(middle, size):
    text, found = f"So {middle} then.", []
    chunker = Chunker(PACE, replace(OPTIONS, language="en"), INSTRUCTED, streaming=True)
    for start in range(0, len(text), size):
        chunker.feed(text[start : start + size])
        found += chunker.ready()
    chunker.flush()
    spoken = "".join(chunk.text for chunk in [*found, *chunker.ready()])
    assert spoken.replace(" ", "") == "".join(texts(text, language="en")).replace(" ", "")
    assert spoken.count("[IH1]") == text.count("[IH1]") and all(letter.isascii() or letter == "好" for letter in spoken)
