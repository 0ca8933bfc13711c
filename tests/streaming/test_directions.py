"""Pause tags, longer pauses between sections, and changes of voice."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.core.options import Options
from f5serve.streaming.chunker import Chunker, estimated_seconds, plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.streaming.speakers import Speaker
from f5serve.text.paragraphs import paragraphs
from tests.support.texts import PACE, SENTENCES, letters, passage, plan_job_chunks, quick, request

ONE, TWO, THREE = SENTENCES[0], SENTENCES[2], SENTENCES[4]
SLOW = replace(PACE, seconds=2 * PACE.seconds)


def speakers(name):
    if name == "nobody":
        raise InputError("No such voice")
    options = Options(steps=7, language="de", speed=1.1) if name == "anna" else Options()
    return Speaker(None, SLOW if name == "slow" else PACE, options.over(F5_TTS.defaults))


def plan(text, *, streaming=False, **choices):
    return list(plan_chunks(text, *request(**choices), streaming=streaming, speakers=speakers))


def heard(chunks):
    """Each chunk's text, and the seconds of all silence in between."""
    parts, silence = [], 0.0
    for chunk in chunks:
        silence += chunk.pause
        if chunk.text:
            parts, silence = [*parts, round(silence, 3), chunk.text], 0.0
        silence += chunk.padding
    return [part for part in [*parts, round(silence, 3)] if part]


@pytest.mark.parametrize("speed", [0.5, 1, 2])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'{ONE} <break time="1.5s"/> {TWO}', [ONE, 1.5, TWO]),
        (f"{ONE}\n\n[pause:200ms]\n\n{TWO}", [ONE, 0.2, TWO]),
        (f"{ONE}[pause:0s]\n\n# {TWO}", [ONE, TWO]),
        (f"[pause:1s]{ONE} [pause:2s] [pause:3s]", [1, ONE, 5]),
        (f"{ONE[:-1]} [pause:1s], and [pause:10s] so on.", [ONE[:-1], 1, "and", 10, "so on."]),
        ("[pause:2s]", [2]),
        (f"Hi. [pause:0s] {ONE}", ["Hi.", ONE]),
        (f"Hi.\n\n[pause:20ms][pause:30ms] {ONE}", ["Hi.", 0.05, ONE]),
        ("Hi. [pause:50ms]", ["Hi.", 0.05]),
    ],
)
def test_a_pause_tag_is_exactly_that_much_silence_at_any_speed(text, expected, speed):
    chunks = plan(text, speed=speed)
    assert heard(chunks) == heard(plan_job_chunks(text, *request(speed=speed))) == expected
    assert [chunk.last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert [chunk.index for chunk in chunks] == list(range(len(chunks)))


def test_a_short_first_chunk_is_not_padded_past_its_pause_tag_while_the_text_arrives():
    chunker = Chunker(*request(), streaming=True)
    chunker.feed("Hi. [pause:0s] We ")
    [first] = chunker.ready()
    chunker.feed("go.")
    chunker.flush()
    assert heard([first, *chunker.ready()]) == ["Hi.", "We go."]


@pytest.mark.parametrize("middle", ["* * *", "---", "<hr>"])
def test_a_scene_break_is_twice_a_paragraphs_pause(middle):
    assert heard(plan(f"{ONE}\n\n{TWO}\n\n{middle}\n\n{THREE}")) == [ONE, 0.6, TWO, 1.2, THREE]


def test_a_heading_has_a_long_pause_on_each_side_but_none_at_the_ends_of_the_text():
    assert heard(plan(f"# {ONE}\n\n{TWO}\n\n## {THREE}")) == [ONE, 1.2, TWO, 1.2, THREE]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_duration_includes_pause_tags_and_leaves_them_as_they_are(streaming):
    chunks = plan(f"[pause:1s]{ONE} [pause:2s] {TWO}\n\n{THREE} [pause:1s]", duration=14, streaming=streaming)
    assert sum(chunk.total_seconds for chunk in chunks) == pytest.approx(14, abs=0.06)
    assert [chunk.pause for chunk in chunks if chunk.is_pause_asked] == [1, 2, 1]


@pytest.mark.parametrize(
    ("ending", "choices", "message"),
    [
        ("[pause:11s]", {}, "limit is 10 s"),
        ("[pause:6s] … [voice:anna]\n\n[pause:5s]", {}, "in a row last 11 s or more, and the limit is 10 s"),
        ("[voice:nobody]", {}, "No such voice"),
        ("".join(f"[voice:{number}]" for number in range(33)), {}, "more than 32 voices"),
        ("[pause:9s] Go. " * 40, {"duration": 300}, "its pause tags take 360 s"),
        ("[pause:9s] Go. " * 900, {"streaming": False}, "limit is 7,200 s"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_tag_late_in_a_text_is_refused_before_the_first_chunk(ending, choices, message):
    streaming = choices.pop("streaming", True)
    with pytest.raises(InputError, match=message):
        plan_chunks(f"{passage(300)} {ending}", *request(**choices), streaming=streaming, speakers=speakers)


def test_where_there_are_no_stored_voices_a_voice_tag_is_refused():
    with pytest.raises(InputError, match="voice 'anna', but only the gateway and `f5serve say`"):
        plan_chunks(f"{ONE} [voice:anna] {TWO}", *request(), streaming=True)


def test_a_voice_speaks_from_its_tag_on_with_its_own_pace_and_defaults():
    chunks = plan(f"{ONE} [voice:slow] {ONE}\n\n[voice:anna]Es sind 47. [voice:slow]\n\n{TWO}", language="en", seed=3)
    assert heard(chunks) == [ONE, 0.15, ONE, 0.6, "Es sind 47.", 0.6, TWO]
    assert [chunk.voice for chunk in chunks] == [None, "slow", "anna", "slow"]
    assert [(chunk.options.steps, chunk.options.seed) for chunk in chunks] == [(16, 3), (16, 4), (7, 5), (16, 6)]
    assert chunks[1].seconds == pytest.approx(2 * chunks[0].seconds, abs=0.03)


def test_a_duration_is_shared_by_voices_at_their_own_paces():
    first, second = plan(f"{ONE} [voice:slow] {ONE}", duration=10)
    assert first.total_seconds + second.total_seconds == pytest.approx(10, abs=0.03)
    assert second.seconds == pytest.approx(2 * first.seconds, abs=0.05)


def test_the_estimate_for_memory_counts_pause_tags():
    pace, options, _ = request()
    assert estimated_seconds("Go. [pause:9s] " * 10, pace, options) > 90


_PARTS = [
    f"{ONE} ",
    "It is 47",
    ", ",
    ". ",
    "\n\n",
    "[pause:1s]",
    '<break time="200ms"/>',
    "[voice:anna]",
    "[voice:slow]",
]


@settings(quick, max_examples=50)
@given(st.lists(st.sampled_from(_PARTS), max_size=9), st.integers(1, 9))
def test_any_division_of_a_text_gives_the_same_words_in_the_same_voices_and_the_same_pauses(parts, step):
    def outline(chunks):
        words = [(chunk.voice, letter) for chunk in chunks for letter in letters(chunk.text)]
        return words, sum(chunk.is_pause_asked for chunk in chunks)

    text = "Well, " + "".join(parts)
    chunker, fed = Chunker(*request(language="en"), streaming=True, speakers=speakers), []
    for start in range(0, len(text), step):
        chunker.feed(text[start : start + step])
        fed += chunker.ready()
    chunker.flush()
    assert outline([*fed, *chunker.ready()]) == outline(plan(text, streaming=True, language="en"))


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("It is <spell>Ab12</spell>.", "It is A, B, one, two."),
        ("Use <spell>5M-10 kg</spell> now", "Use five, M, one, zero, K, G now"),
        ("Call <spell>(55) 12</spell> or <SPELL>IV</SPELL>, then go.", "Call (five, five) one, two or I, V, then go."),
        ("<spell><b>3.5</b></spell> <spell></spell>ok", "three point five ok"),
        ("The <spell> tag", "The <spell> tag"),
    ],
)
def test_spelt_text_is_said_by_the_character_and_stays_as_written(text, spoken):
    chunks = list(plan_chunks(text, *request(language="en"), streaming=False))
    assert " ".join(chunk.text for chunk in chunks) == spoken
    written = re.sub("(?i)</?(spell|b)>", "", text) if "</" in text else text
    assert " ".join(chunk.written for chunk in chunks) == written


def test_a_long_row_of_tags_is_read():
    assert list(paragraphs("[voice:a] [pause for 0s]" * 100 + "Hello.")) == ["Hello."]
