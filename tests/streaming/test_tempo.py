"""The model speaks near its natural pace, and a stretch does the rest."""

from dataclasses import replace

import numpy as np
import pytest

from f5serve.audio.join import join_piece
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from tests.support.texts import PACE, SENTENCES, passage, request
from tests.support.tone_triton import tone

SLOWEST, FASTEST = F5_TTS.natural_speeds
RATE, HOP = F5_TTS.sample_rate, F5_TTS.hop_length


def plan(text, *, streaming=False, **options):
    return list(plan_chunks(text, *request(**options), streaming=streaming))


def model_seconds(chunk):
    return PACE.seconds_for(chunk.text, chunk.options) if chunk.text else 0


def model_speed(chunk):
    return PACE.seconds_for(chunk.text, F5_TTS.defaults) / model_seconds(chunk)


def audio(chunks):
    """A tone for each chunk, a frame shorter than its mel, as F5's vocoder makes it."""
    made = (tone(max(0, model_seconds(chunk) - HOP / RATE)) for chunk in chunks)
    return np.concatenate([join_piece(samples, chunk, RATE) for samples, chunk in zip(made, chunks, strict=True)])


@pytest.mark.parametrize(("speed", "own"), [(0.4, 0.8), (0.9, 0.9), (1, 1), (1.2, 1.2), (2.5, 1.25)])
def test_only_what_lies_outside_a_models_natural_range_is_stretched(speed, own):
    supple, natural = replace(F5_TTS, natural_speeds=(0.8, 1.25)), plan(SENTENCES[0])[0].seconds
    assert {(each.options.speed, each.tempo) for each in plan(passage(99), speed=speed, info=supple)} == {
        (own, speed / own)
    }
    assert plan(SENTENCES[0], duration=natural / speed, info=supple)[0].tempo == pytest.approx(speed / own, rel=0.01)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("speed", [0.25, 0.5, 2, 4])
def test_beyond_it_the_model_keeps_its_pace_and_its_window(speed, streaming):
    chunks = plan(passage(300), speed=speed, streaming=streaming)
    assert all(model_speed(chunk) == pytest.approx(SLOWEST if speed < 1 else FASTEST, rel=0.02) for chunk in chunks)
    assert all(PACE.seconds + model_seconds(chunk) <= F5_TTS.window_seconds + 0.02 for chunk in chunks)
    usual = sum(chunk.total_seconds for chunk in plan(passage(300), streaming=streaming))
    assert sum(chunk.total_seconds for chunk in chunks) == pytest.approx(usual / speed, rel=0.03)


@pytest.mark.parametrize("speed", [0.5, 2])
def test_a_stretched_stream_keeps_its_pitch_and_has_no_click(speed):
    chunks = plan(passage(30), speed=speed, streaming=True)
    samples = audio(chunks)
    assert len(chunks) > 1
    assert len(samples) / RATE == pytest.approx(sum(chunk.total_seconds for chunk in chunks), rel=0.01)
    assert np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples) == pytest.approx(440, abs=3)
    assert np.abs(np.diff(samples)).max() < 1.2 * np.abs(np.diff(tone(1))).max()


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("duration", [2.5, 5, 9, 18, 35, 60])
def test_a_duration_is_met_with_the_model_near_its_natural_pace(duration, streaming):
    chunks = plan(f"{SENTENCES[0]}\n\n{SENTENCES[1]}", duration=duration, streaming=streaming)
    assert all(0.97 * SLOWEST <= model_speed(chunk) <= 1.03 * FASTEST for chunk in chunks if chunk.text)
    assert len(audio(chunks)) / RATE == pytest.approx(duration, abs=0.02)


def test_speech_is_never_slower_than_the_slowest_speed_and_silence_fills_a_longer_duration():
    speech, silence = plan("No.", duration=20)
    assert speech.seconds == pytest.approx(plan("No.", speed=0.25)[0].seconds, abs=0.05)
    assert (silence.text, speech.seconds + silence.pause) == ("", pytest.approx(20))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("times", [1.05, 3.5])
@pytest.mark.parametrize("tag", ["", "[pause:2s]"])
def test_the_spare_silence_of_a_long_duration_follows_all_the_speech(tag, times, streaming):
    text = f"{passage(40)}\n\n{SENTENCES[0]} {tag} {SENTENCES[1]} {tag}"
    slowest = plan(text, speed=0.25, streaming=streaming)
    duration = times * sum(chunk.total_seconds for chunk in slowest)
    chunks = plan(text, duration=duration, streaming=streaming)
    for chunk, slow in zip(chunks, slowest, strict=False):
        assert (chunk.text, chunk.pause) == (slow.text, slow.pause)
        assert chunk.seconds == pytest.approx(slow.seconds, abs=0.025)
    assert {(chunk.text, chunk.total_seconds < 44) for chunk in chunks[len(slowest) :]} == {("", True)}
    assert sum(chunk.total_seconds for chunk in chunks) == pytest.approx(duration, abs=0.08)
    assert [(chunk.index, chunk.last) for chunk in chunks] == [(n, n == len(chunks) - 1) for n in range(len(chunks))]


def test_a_short_duration_may_be_faster_than_any_speed():
    [chunk] = plan(SENTENCES[0], duration=plan(SENTENCES[0])[0].seconds / 8)
    assert chunk.tempo == pytest.approx(8, rel=0.05)


def test_a_duration_that_slow_speech_cannot_quite_fill_is_not_refused():
    natural = sum(chunk.total_seconds for chunk in plan(passage(200)))
    assert sum(chunk.total_seconds for chunk in plan(passage(200), duration=8 * natural)) == pytest.approx(
        8 * natural, abs=0.2
    )
