"""`loudness` in a stream whose model says its voice's clip again."""

import asyncio
import random
from dataclasses import replace

import numpy as np
import pytest

from f5serve import InputError, demo
from f5serve.audio.decode import decode
from f5serve.audio.join import join_piece
from f5serve.core.chunk import Chunk, Word
from f5serve.core.clip import Clip
from f5serve.core.errors import SynthesisError
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.streaming.levels import clip_loudness
from f5serve.streaming.stream import AudioStream, planned
from f5serve.streaming.word_times import time_words
from tests.streaming.test_stream import Model, at_once, on_a_loop, settled
from tests.support.meter import lufs, true_peak

SPEECH, RATE = decode(demo.clip()[0])
CLIPS = {None: Clip(SPEECH, RATE, ""), "faint": Clip(SPEECH / 500, RATE, "")}


def chunks_in(voices, loudness):
    words, options = (Word("Hi ", "Hi "), Word("there.", "there.")), Options(loudness=loudness)
    return [
        Chunk("Hi there.", options, index, last=index == len(voices) - 1, voice=voice, words=words)
        for index, voice in enumerate(voices)
    ]


def begin(model, chunks, **settings):
    chunks = iter(chunks)
    settings = {"streaming": True, "voice_loudness": lambda chunk: clip_loudness(CLIPS[chunk.voice]), **settings}
    return AudioStream(next(chunks), model, RATE, **settings).pieces(planned(chunks, at_once), at_once)


async def read(pieces):
    return [piece async for piece in pieces]


@on_a_loop
async def test_a_streams_gain_is_steady_for_each_voice_and_the_model_never_sees_the_option():
    levels, asked = [1, 1, 0.5, 0.25], []

    def model(chunk):
        asked.append(chunk.options.loudness)
        return resolved(CLIPS[chunk.voice].samples * levels[chunk.index])

    pieces = await read(begin(model, chunks_in([None, "faint", None, "faint"], -26)))
    assert [lufs(piece.samples, RATE) for piece in pieces] == pytest.approx([-26, -26, -32, -38], abs=0.2)
    assert asked == [None] * 4


@on_a_loop
async def test_whole_speech_is_measured_whatever_its_clip_and_its_voices_are_matched():
    def model(chunk):
        return resolved(SPEECH * (0.02 if chunk.voice else 2))

    for target in (-35, -19, -16):
        pieces = await read(begin(model, chunks_in([None, "faint", None], target), streaming=False))
        whole = np.concatenate([piece.samples for piece in pieces])
        assert len(whole) == 3 * len(SPEECH) and true_peak(whole) <= -3.8
        assert [lufs(each, RATE) for each in (whole, pieces[1].samples)] == pytest.approx([target] * 2, abs=0.2)


@on_a_loop
async def test_silence_stays_silent():
    for streaming in (True, False):
        [piece] = await read(begin(Model(), [Chunk("", Options(loudness=-19), padding=0.5)], streaming=streaming))
        assert np.array_equal(piece.samples, np.zeros(RATE // 2))


@on_a_loop
async def test_parts_come_at_once_and_add_up_to_the_limited_chunk_with_its_times():
    rng, [chunk], sound = random.Random(1), chunks_in([None], -12), SPEECH[: 2 * RATE]
    [whole] = await read(begin(lambda _: resolved(sound), [chunk]))
    times = [word[1:] for word in time_words(join_piece(sound, chunk, RATE), chunk, RATE)]
    assert -4.5 < true_peak(whole.samples) <= -3.8
    for _ in range(10):
        pieces = begin(model := Model(), [chunk], in_parts=True)
        first, *parts, _ = np.split(sound, [RATE // 10, *sorted(rng.sample(range(RATE // 10, len(sound)), 5))])
        model.chunks[0].on_part(first)
        heard = [await asyncio.wait_for(anext(pieces), 10)]
        reading = asyncio.ensure_future(read(pieces))
        for part in parts:
            model.chunks[0].on_part(part)
            await settled()
        model.futures[0].set_result(sound)
        heard += await reading
        lengths = [len(piece.samples) for piece in heard]
        np.testing.assert_allclose(np.concatenate([piece.samples for piece in heard]), whole.samples, atol=2e-3)
        assert all(lengths) and [round(piece.start * RATE) for piece in heard] == [0, *np.cumsum(lengths)[:-1]]
        np.testing.assert_allclose([word[1:] for word in heard[-1].words()], times, atol=0.045)


@on_a_loop
async def test_a_failure_is_raised_and_a_hang_up_cancels_the_chunks():
    for streaming in (True, False):
        reading = asyncio.ensure_future(read(begin(model := Model(), chunks_in([None] * 3, -19), streaming=streaming)))
        await settled()
        reading.cancel()
        await settled()
        assert all(future.cancelled() for future in model.futures)
        pieces = begin(model := Model(), chunks_in([None] * 3, -19), streaming=streaming)
        model.futures[0].set_exception(SynthesisError("lost"))
        with pytest.raises(SynthesisError, match="lost"):
            await read(pieces)


@on_a_loop
async def test_without_the_option_no_clip_is_measured_and_with_it_one_is_needed():
    def unknown(chunk):
        raise InputError("no clip")

    [chunk] = chunks_in([None], None)
    [piece] = await read(begin(lambda _: resolved(SPEECH), [chunk], voice_loudness=unknown))
    assert np.array_equal(piece.samples, SPEECH)
    with pytest.raises(InputError, match="no clip"):
        await read(
            begin(lambda _: resolved(SPEECH), [replace(chunk, options=Options(loudness=-19))], voice_loudness=unknown)
        )
