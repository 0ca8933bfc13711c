import re
from itertools import accumulate
from string import ascii_letters

import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.core import limits
from f5serve.core.limits import FRAME_RATE
from f5serve.core.options import Options
from f5serve.streaming.chunker import write_script
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace, speech_frames
from tests.support.texts import PACE, SENTENCES, letters, passage, prose, quick

ENGLISH_ONLY = Normaliser(alphabet=ascii_letters)
_paces = st.builds(
    lambda frames, rate: Pace(frames, "x" * round(frames / FRAME_RATE * rate)),
    st.integers(60, 2_817),
    st.integers(2, 40),
)


def plan(text, *, streaming=False, pace=PACE, reading=None, **options):
    return list(write_script(text, pace, Options(**options), reading or Normaliser(), streaming=streaming).lines)


def length(lines):
    return sum(line.seconds + line.pause for line in lines)


@quick
@given(st.lists(prose, min_size=1, max_size=3), _paces, st.sampled_from([0.25, 1, 1.3, 4]), st.booleans())
def test_all_is_spoken_in_order_within_the_engines_limit(paragraphs, pace, speed, streaming):
    lines = plan("\n\n".join(paragraphs), pace=pace, speed=speed, streaming=streaming)
    assert letters("".join(line.text for line in lines)) == letters("".join(paragraphs))
    assert all(pace.frames + speech_frames(pace, line.text, line.options) <= limits.MAX_FRAMES for line in lines)
    assert [line.last for line in lines] == [False] * (len(lines) - 1) + [True]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("short", "times"),
    [
        (passage(30), 20),
        (re.sub(r"[.,?]", "", passage(30).lower()), 10),
        ("यह एक बहुत अच्छी किताब है। वह आज सुबह अपने घर जा रहा है।", 20),
    ],
)
def test_long_text_keeps_the_pace_of_short(short, times, streaming):
    text = " ".join([short] * times)
    lines = plan(text, streaming=streaming)
    assert " ".join(line.text for line in lines) == text
    assert length(lines) / times == pytest.approx(length(plan(short)), rel=0.05)


def test_an_ordinary_request_is_one_chunk_with_its_own_seed():
    [line] = plan(passage(30), seed=7)
    assert (line.text, line.options.seed, line.pause) == (passage(30), 7, 0)


def test_each_chunk_has_its_own_seed_within_range():
    seeds = [line.options.seed for line in plan(passage(200), seed=limits.SEED[1] - 1)]
    assert seeds[:4] == [limits.SEED[1] - 1, limits.SEED[1], 0, 1]


def test_the_pause_between_paragraphs_is_the_longest():
    *within, closing, last = plan(f"{passage(100)}\n\n{SENTENCES[0]}")
    assert closing.pause > 2 * max(line.pause for line in within) > 0
    assert last.text == SENTENCES[0]


def test_numbers_are_spelt_before_they_are_timed():
    assert length(plan("It is $1,250.", language="en")) == length(plan("It is one thousand two hundred fifty dollars."))


@pytest.mark.parametrize("speed", [0.5, 1, 2, 4])
@pytest.mark.parametrize("opening", ["", "Hi. ", "Hi.\n\n", "Well, ", "今天天气很好，我们一起去公园散步吧。"])
def test_a_stream_opens_with_a_short_piece_that_a_player_can_start_on(opening, speed):
    first = plan(opening + passage(300), streaming=True, speed=speed)[0]
    assert first.seconds + first.pause >= 0.83
    assert first.seconds <= 2.6 / min(speed, 1)


@pytest.mark.parametrize("start", range(len(SENTENCES)))
def test_first_audio_costs_a_long_stream_what_it_costs_a_short_one(start):
    def frames(text):
        return PACE.frames + plan(text, streaming=True)[0].seconds * FRAME_RATE

    long = " ".join([*SENTENCES[start:], passage(300)])
    assert frames(long) == pytest.approx(frames("Thanks for calling, how can I help you?"), rel=0.2)


def test_a_streams_chunks_grow_fast_but_never_outrun_the_audio_before_them():
    lines = plan(passage(300), streaming=True)
    heard = accumulate(line.seconds for line in lines)
    assert all(line.seconds <= 6 * before for before, line in zip(heard, lines[1:], strict=False))
    assert len(lines) <= len(plan(passage(300))) + 2


def test_a_bulk_stream_has_no_short_opening():
    assert plan(passage(300), streaming=True, priority="bulk")[0].seconds > 10


@pytest.mark.parametrize("streaming", [False, True])
def test_a_duration_is_shared_by_all_chunks(streaming):
    lines = plan("\n\n".join([passage(25)] * 3), duration=30, streaming=streaming)
    frames = sum(speech_frames(PACE, line.text, line.options) - 1 for line in lines)  # the vocoder's output
    assert len(lines) >= 3
    assert frames / FRAME_RATE + sum(line.pause for line in lines) == pytest.approx(30, abs=0.03)


@pytest.mark.parametrize("total", [99, 100, 3_000, 3_001, 4_096])
def test_every_total_up_to_the_limit_is_planned_exactly(total):
    pace = Pace(60, "Hi there")
    [line] = plan("No.", pace=pace, duration=(total - 60) / FRAME_RATE)
    assert 60 + speech_frames(pace, line.text, line.options) == total


@pytest.mark.parametrize("text", ["…", "* * *", "🙂"])
def test_text_without_words_is_a_brief_silence(text):
    [line] = plan(text, reading=ENGLISH_ONLY)
    assert (line.text, line.pause) == ("", 0.5)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "text is empty"),
        (b"bytes", {}, "must be a string"),
        ("a\ud800", {}, "not valid Unicode"),
        ("a " * 10_001, {}, "limit is 20,000, or 200,000 when streamed"),
        ("a " * 100_001, {"streaming": True}, "limit is 200,000"),
        ("No.", {"duration": (4_097 - PACE.frames) / FRAME_RATE}, "4,097 frames, and the limit is 4,096"),
        ("…", {"duration": 36_000, "streaming": True}, "too long for so little text"),
        (passage(600), {"duration": 1}, "too short for this text"),
        (passage(600), {"duration": 8_000}, "limit is 7,200 s"),
        ("$777,777,777 " * 500, {"language": "en", "speed": 0.25}, "limit is 7,200 s"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_request_past_a_limit_is_refused_with_the_limit(text, options, message):
    with pytest.raises(InputError, match=message):
        plan(text, **options)


def test_a_text_is_judged_against_the_vocabulary_whole_and_at_once():
    with pytest.raises(InputError, match="lacks д а"):
        write_script("Hello there.\n\n" + "да " * 50, PACE, Options(), ENGLISH_ONLY, streaming=True)
    assert plan(f"Привет!\n\n{passage(30)}", reading=ENGLISH_ONLY)[0].text == "Привет!"


def test_what_will_be_respelt_counts_as_known():
    assert plan("1234", reading=ENGLISH_ONLY, language="en")[0].text.startswith("one thousand")
    assert plan("да", reading=Normaliser(lexicon={"да": "dah"}, alphabet=ascii_letters))[0].text == "dah"
    with pytest.raises(InputError, match="lacks 1 2 3 4"):
        plan("1234", reading=ENGLISH_ONLY)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_deployment_may_ask_for_shorter_chunks(streaming):
    text, short = passage(300), Normaliser.described(Normaliser(chunk_seconds=8).describe())
    usual, shorter = (plan(text, streaming=streaming, reading=reading) for reading in (Normaliser(), short))
    assert max(line.seconds for line in shorter) <= 8 < max(line.seconds for line in usual)
    assert letters("".join(line.text for line in shorter)) == letters(text)
