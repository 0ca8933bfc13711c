"""A stream whose model sends each chunk in parts."""

import asyncio
import gc
import pickle
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest

from f5serve.audio.join import join_piece
from f5serve.core.chunk import Chunk
from f5serve.core.errors import SynthesisError
from f5serve.core.options import Options
from f5serve.streaming.stream import STREAM_AHEAD, AudioStream, planned
from f5serve.streaming.word_times import time_words
from tests.streaming.test_stream import Model, asked_for, at_once, chunks_of, instant, on_a_loop, settled

RATE, FADE = 24_000, 240


def noise(samples, seed=0):
    return np.random.default_rng(seed).uniform(-0.5, 0.5, samples).astype(np.float32)


def begin(model, chunks, *, streaming=True, in_parts=True, clock=lambda: 100.0):
    chunks = iter(chunks)
    stream = AudioStream(next(chunks), model, RATE, streaming=streaming, in_parts=in_parts, clock=clock)
    return stream, stream.pieces(planned(chunks, at_once))


async def spoken_in_parts(chunks, sounds, ends):
    """Each part comes once the stream has done all it can with those before it."""
    _, pieces = begin(model := Model(), chunks)

    async def read():
        return [piece async for piece in pieces]

    reading = asyncio.ensure_future(read())
    for index, sound in enumerate(sounds):
        await settled()
        for part in np.split(sound, ends[index])[:-1]:
            model.chunks[index].on_part(part)
            await settled()
        model.futures[index].set_result(sound)
    return await reading


@on_a_loop
async def test_the_pieces_add_up_to_the_joined_chunks_however_they_are_divided():
    rng, divided = random.Random(1), 0
    for seed in range(150):
        count = rng.randint(1, 3)
        silences = [{name: rng.choice([0, 0, 0.013]) for name in ("pause", "padding")} for _ in range(count)]
        chunks = [Chunk("Hi.", Options(), at, last=at == count - 1, **each) for at, each in enumerate(silences)]
        sounds = [noise(rng.choice([1, FADE, 2 * FADE - 1, 2 * FADE, 700, 3_000]), seed) for _ in chunks]
        ends = [sorted(rng.choices([*range(0, len(each), 60), len(each) - 1, len(each)], k=4)) for each in sounds]
        untouched = [each.copy() for each in sounds]
        pieces = await spoken_in_parts(chunks, sounds, ends)
        expected = [join_piece(sound, chunk, RATE) for sound, chunk in zip(untouched, chunks, strict=True)]
        assert np.array_equal(np.concatenate([piece.samples for piece in pieces]), np.concatenate(expected))
        assert all(map(np.array_equal, sounds, untouched))
        lengths = [len(piece.samples) for piece in pieces]
        assert all(lengths) and [round(piece.start * RATE) for piece in pieces] == [0, *np.cumsum(lengths)[:-1]]
        assert [piece.chunk.index for piece in pieces if piece.ends_chunk] == list(range(count))
        divided += len(pieces) > count
    assert divided > 75


@on_a_loop
async def test_a_chunks_words_come_with_its_last_piece_and_are_those_of_its_whole_audio():
    chunks = list(chunks_of("Thanks for calling us. [pause:1s] We are open today.", True))
    sounds = [noise(40_000, seed) * np.abs(np.sin(np.arange(40_000, dtype=np.float32) / 2_000)) for seed in (0, 1)]
    pieces = await spoken_in_parts(chunks, sounds, [[2_400, 20_000]] * 2)
    first, second = (join_piece(sound, chunk, RATE) for sound, chunk in zip(sounds, chunks, strict=True))
    expected = time_words(first, chunks[0], RATE), time_words(second, chunks[1], RATE, len(first) / RATE)
    found = [piece.words() for piece in pickle.loads(pickle.dumps(pieces))]  # as they reach an encoder's process
    assert list(map(len, found)) == [0, 0, 4, 0, 0, 4]
    for word, wanted in zip(found[2] + found[5], expected[0] + expected[1], strict=True):
        assert word == (wanted.text, pytest.approx(wanted.start), pytest.approx(wanted.end))


@pytest.mark.parametrize(
    ("streaming", "in_parts", "tempo", "asked"),
    [(True, True, 1, True), (False, True, 1, False), (True, False, 1, False), (True, True, 1.5, False)],
)
def test_parts_are_asked_for_only_by_a_stream_that_stretches_nothing(streaming, in_parts, tempo, asked):
    begin(model := Model(), [Chunk("Hi.", Options(), tempo=tempo)], streaming=streaming, in_parts=in_parts)
    assert (model.chunks[0].on_part is not None) == asked


@on_a_loop
async def test_a_model_that_sends_no_part_gives_a_piece_for_each_chunk():
    _, pieces = begin(instant, chunks := list(chunks_of(None, True)))
    assert [piece.chunk.index async for piece in pieces] == list(range(len(chunks)))


@on_a_loop
async def test_the_next_chunk_begins_at_the_first_audio_and_deadlines_follow_real_lengths():
    now, model = 100.0, Model()
    chunks = [replace(chunk, seconds=2.0, pause=0.0, padding=0.0) for chunk in chunks_of(None, True)]
    stream, pieces = begin(model, chunks, clock=lambda: now)
    piece = await asked_for(pieces)
    assert len(model.chunks) == 1
    model.chunks[0].on_part(noise(RATE // 2))
    await piece
    await settled()
    assert len(model.chunks) == STREAM_AHEAD and model.chunks[1].due_in == pytest.approx(2)

    model.chunks[0].on_part(noise(3 * RATE))  # it outgrows its estimate
    assert stream.seconds_ahead() == pytest.approx(3.5 + 2)
    model.futures[1].set_result(noise(RATE))  # and the next falls short of its own
    assert stream.seconds_ahead() == pytest.approx(3.5 + 1)
    now += 0.25
    model.futures[0].set_result(noise(5 * RATE))
    assert len((await anext(pieces)).samples) == 4.5 * RATE + FADE
    await settled()
    assert len(model.chunks) == STREAM_AHEAD + 1 and model.chunks[2].due_in == pytest.approx(5 + 1 - 0.25)
    await pieces.aclose()


@pytest.mark.parametrize("ending", ["fails", "is closed"])
@on_a_loop
async def test_a_chunk_that_ends_midway_is_never_taken_for_finished_and_leaves_nothing(ending):
    gc.disable()
    try:
        stream, pieces = begin(model := Model(), chunks_of(None, True))
        model.chunks[0].on_part(part := noise(RATE))
        assert not (await anext(pieces)).ends_chunk
        model.chunks[0].on_part(part)
        kept = weakref.ref(part)
        if ending == "fails":
            await anext(pieces)
            waiting = await asked_for(pieces)
            model.futures[0].set_exception(SynthesisError("it never stopped"))
            with pytest.raises(SynthesisError, match="never stopped"):
                await waiting
        else:
            await settled()
            await pieces.aclose()
        assert [future.cancelled() for future in model.futures] == [ending == "is closed", True]
        await settled()
        del part, stream, pieces, model
        assert kept() is None
    finally:
        gc.enable()
