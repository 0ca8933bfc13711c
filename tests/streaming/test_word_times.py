import asyncio
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.join import join_piece
from f5serve.core.chunk import Chunk, Word
from f5serve.core.event_loop import iterate
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.letter_sounds import sounds_of
from f5serve.streaming.speakers import Speaker
from f5serve.streaming.stream import AudioStream, planned
from f5serve.streaming.word_times import time_words
from tests.support.texts import prose, quick, request
from tests.support.tone_triton import tone

RATE = 24_000
# Model-labelled, by facebook/wav2vec2-base-960h. It marks a word some way into its first sound.
CLIP_STARTS = {
    "john": [0.04, 0.36, 1.14, 2.02, 2.64, 2.8, 3.12, 3.4, 3.88, 4.08],
    "ljspeech": [0.04, 0.38, 1.14, 2.08, 2.58, 2.76, 3.0, 3.36, 3.74, 3.88],
}


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * RATE)).astype(np.float32)


def chunk_of(*words, **fields):
    """A word is its text, or its written and its spoken form."""
    words = tuple(Word(word, word) if isinstance(word, str) else Word(*word) for word in words)
    return Chunk("".join(word.spoken for word in words).strip(), Options(), words=words, **fields)


def spans(chunk, *sounds):
    return np.array([word[1:] for word in time_words(join_piece(np.concatenate(sounds), chunk, RATE), chunk, RATE)])


@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_real_speech_is_followed_at_any_speed_across_a_pause_and_a_change_of_voice(speed):
    transcript, (pace, options, info) = demo.clip()[1], request(speed=speed)
    chunks = plan_chunks(
        f"{transcript} [pause:2s] [voice:ljspeech] {transcript}",
        *(pace, options, info),
        streaming=False,
        speakers=lambda name: Speaker(None, pace, options),
    )
    clips = {name: decode(demo.clip(name)[0])[0] for name in demo.VOICES}
    stream = AudioStream(next(chunks), lambda chunk: resolved(clips[chunk.voice or "john"]), RATE, streaming=False)
    words = [word for piece in iterate(stream.pieces(planned(chunks, asyncio.to_thread))) for word in piece.words()]
    assert [word.text for word in words] == 2 * transcript.split()
    second = len(clips["john"]) / RATE + 2 * speed
    errors = speed * np.array([word.start for word in words]) - [
        *CLIP_STARTS["john"],
        *np.add(CLIP_STARTS["ljspeech"], second),
    ]
    assert np.abs(errors).max() < 0.3  # an even spread is 0.4 s off
    assert np.abs(errors[[0, 2, 3, 10, 12, 13]]).max() < 0.15  # after a silence


@pytest.mark.parametrize(
    "words",
    [
        ("Well, ", "no. ", "Go."),
        ("Да, ", "нет. ", "Иди."),
        ("好，", "不。", "走。"),
        ("نعم، ", "لا. ", "هيا."),
        ("हाँ, ", "नहीं। ", "जाओ।"),
        ("12, ", "7. ", "30."),
    ],
)
@pytest.mark.parametrize("gain", [1, 0.01])
def test_silences_are_matched_to_punctuation_in_any_script_and_belong_to_no_word(words, gain):
    sounds = silence(0.3), tone(0.5), silence(0.2), tone(0.3), silence(0.8), tone(0.4), silence(0.5)
    found = spans(chunk_of(*words, pause=1, padding=2), *(gain * sound for sound in sounds))
    assert np.allclose(found, [(1.3, 1.8), (2, 2.3), (3.1, 3.5)], atol=0.021)


def test_a_pause_goes_to_the_comma_though_another_gap_is_nearer():
    sounds = tone(0.9), silence(0.3), tone(0.9)
    early, late = (spans(chunk_of(*words), *sounds) for words in (["ა, ", "ბ ", "გ"], ["ა ", "ბ, ", "გ"]))
    assert [early[1, 0], late[2, 0]] == pytest.approx([1.2, 1.2])


@pytest.mark.parametrize("words", [("mama ", "sana"), ("мама ", "сана")])
@pytest.mark.parametrize("hiss_at", [0.2, 0.42])
def test_with_no_silence_a_word_is_found_by_its_sounds(words, hiss_at):
    found = spans(chunk_of(*words), tone(hiss_at), noise(0.08), tone(0.62 - hiss_at))
    assert found[1, 0] == pytest.approx(hiss_at, abs=0.061)


def test_a_word_takes_the_time_of_its_spoken_form_and_words_read_together_divide_theirs():
    chunk = chunk_of(
        ("", "rest "), ("$5 million ", "five million dollars "), "— ", ("7 ", "seven "), ("Wednesday", "we")
    )
    words = time_words(tone(3), chunk, RATE, start=10)
    assert [word.text for word in words] == ["$5", "million", "—", "7", "Wednesday"]
    five, million, dash, seven, day = (word.end - word.start for word in words)
    assert words[0].start > 10.2 and words[-1].end == 13
    assert million > five > 0 == dash
    assert five + million > 2 * seven > 2 * day


def test_letters_stand_for_kinds_of_sound():
    words = ["Nation’s ", "chance, ", "night", " — ", "Việt", "привет", "καλοί", "好。", "7", ""]
    assert sounds_of(words) == ["NVSVNS", "SVNSE", "NVT", "", "FVT", "TNVFVT", "TVNV", "UU", "UUUU", ""]


AUDIO = {
    "silent": silence,
    "constant": lambda seconds: silence(seconds) + 0.5,
    "tiny": lambda seconds: 1e-30 * noise(seconds),
    "noise": noise,
    "click": lambda seconds: np.concatenate([silence(seconds), tone(0.001)]),
    "halves": lambda seconds: np.concatenate([noise(seconds / 2), silence(0.5), tone(seconds / 2)]),
    "bursts": lambda seconds: noise(seconds) * (np.arange(round(seconds * RATE)) % 7_000 < 1_000),
}
odd_words = st.lists(st.builds(Word, st.text(max_size=8), st.text(max_size=8)), max_size=12)
planned_words = prose.map(lambda text: next(plan_chunks(f"So {text}", *request(), streaming=False)).words)


@settings(quick, max_examples=150)
@given(
    words=odd_words | planned_words | st.just([Word("sass ", "sass ")] * 200) | st.just([Word("x", "sa" * 400)] * 2),
    audio=st.sampled_from(sorted(AUDIO)),
    seconds=st.sampled_from([0, 1 / RATE, 0.01, 0.3, 2, 8]),
    pause=st.sampled_from([0, 0.25]),
    padding=st.sampled_from([0, 0.5]),
    start=st.sampled_from([0, 3_600.1]),
)
def test_any_words_in_any_audio_are_all_there_in_order_and_inside_it(words, audio, seconds, pause, padding, start):
    chunk = chunk_of(*words, pause=pause, padding=padding)
    piece = join_piece(AUDIO[audio](seconds), chunk, RATE)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        timed = time_words(piece, chunk, RATE, start)
    assert [word.text for word in timed] == [text for word in words for text in word.written.split()]
    times = [time for word in timed for time in word[1:]]
    assert all(type(time) is float for time in times)
    assert all(
        one <= other for one, other in pairwise([start + pause, *times, start + len(piece) / RATE - padding + 1e-9])
    )
