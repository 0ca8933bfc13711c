import asyncio
import gc
import random
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps

import numpy as np
import pytest

from f5serve.core.errors import BusyError, InputError, SynthesisError, UnavailableError
from f5serve.core.event_loop import iterate
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.streaming.stream import STREAM_AHEAD, WHOLE_AHEAD, AudioStream, planned
from tests.support.texts import PACE, SENTENCES, passage


def audio_of(chunk):
    return np.full(1_000, chunk.index + 1, np.float32)


def instant(chunk):
    return resolved(audio_of(chunk))


class Model:
    """Holds each chunk until the test finishes it."""

    def __init__(self):
        self.chunks, self.futures = [], []

    def __call__(self, chunk):
        self.chunks.append(chunk)
        self.futures.append(Future())
        return self.futures[-1]

    def finish(self, *indices):
        for index in indices:
            self.futures[index].set_result(audio_of(self.chunks[index]))


async def at_once(work):
    return work()


def chunks_of(text, streaming):
    return plan_chunks(text or passage(600), PACE, Options(seed=1).over(F5_TTS.defaults), F5_TTS, streaming=streaming)


def speak(synthesize, text=None, *, streaming=True, plan=at_once, clock=lambda: 100.0, held_back=0.0):
    chunks = chunks_of(text, streaming)
    stream = AudioStream(next(chunks), synthesize, 24_000, streaming=streaming, held_back=held_back, clock=clock)
    return stream.pieces(planned(chunks, plan))


def on_a_loop(test):
    return wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


async def settled():
    """Let every task go as far as it can."""
    for _ in range(20):
        await asyncio.sleep(0)


async def asked_for(pieces):
    piece = asyncio.ensure_future(anext(pieces))
    await settled()
    return piece


@on_a_loop
async def test_chunks_run_together_and_are_joined_in_order():
    model = Model()
    pieces = speak(model, passage(150), streaming=False)
    first, count = await asked_for(pieces), len(model.chunks)
    assert " ".join(chunk.text for chunk in model.chunks) == passage(150)
    model.finish(*reversed(range(count)))
    samples = np.concatenate([(await first).samples, *[piece.samples async for piece in pieces]])
    plateaus = samples[1:][(np.diff(samples) == 0) & (samples[1:] > 0)]
    assert count > 2
    assert list(dict.fromkeys(plateaus)) == list(range(1, count + 1))
    assert np.abs(np.diff(samples)).max() < 0.01 * count


def test_a_single_chunk_is_returned_untouched():
    [piece] = iterate(speak(instant, "Hello.", streaming=False))
    assert np.array_equal(piece.samples, np.ones(1_000))


def test_a_piece_knows_its_place_and_times_its_words_from_the_start_of_the_stream():
    pieces = list(iterate(speak(instant, "One two.\n\nThree.\n\nFour.", streaming=False)))
    edges = np.cumsum([0, *(len(piece.samples) for piece in pieces)]) / 24_000
    assert [piece.start for piece in pieces] == pytest.approx(edges[:-1])
    assert [[word.text for word in piece.words()] for piece in pieces] == [["One", "two."], ["Three."], ["Four."]]
    assert edges[2] + pieces[2].chunk.pause - 1e-6 <= pieces[2].words()[0].start < edges[3]


@on_a_loop
async def test_a_stream_sends_its_first_chunk_alone_and_stays_just_ahead_of_its_reader():
    model = Model()
    piece = await asked_for(pieces := speak(model))
    assert [(chunk.first, chunk.due_in) for chunk in model.chunks] == [(True, 0)]
    model.finish(0)
    await piece
    await settled()
    model.finish(1, 2)
    await settled()
    assert [chunk.first for chunk in model.chunks] == [True] + [False] * STREAM_AHEAD
    assert len({chunk.stream for chunk in model.chunks}) == 1
    await pieces.aclose()


@pytest.mark.parametrize("held_back", [0.0, 0.1])
@on_a_loop
async def test_a_later_chunk_is_due_when_playback_reaches_it(held_back):
    model, now = Model(), [100.0]
    ends = np.cumsum([chunk.total_seconds for chunk in chunks_of(None, True)]) - held_back
    pieces = speak(model, clock=lambda: now[0], held_back=held_back)
    for index in (0, 1):
        piece = await asked_for(pieces)
        now[0] += 0.5 * index
        model.finish(index)
        await piece
    await settled()
    assert [chunk.due_in for chunk in model.chunks[1:]] == pytest.approx([ends[0], ends[1], ends[2] - 0.5])


@on_a_loop
async def test_a_finished_chunk_does_not_wait_for_the_text_of_the_next():
    pieces = speak(instant, streaming=False, plan=lambda work: asyncio.Event().wait())
    assert (await asked_for(pieces)).result().samples[0] == 1


@pytest.mark.slow
def test_pieces_that_were_read_are_not_kept():
    pieces = iterate(speak(instant))
    early = [weakref.ref(next(pieces).samples) for _ in range(3)]
    next(pieces)
    gc.collect()
    assert [piece() for piece in early] == [None] * 3


@pytest.mark.slow
def test_thousands_of_instant_chunks_do_not_overflow_the_stack():
    assert max(piece.samples.max() for piece in iterate(speak(instant, "Go.\n\n" * 2_000, streaming=False))) == 2_000


@on_a_loop
async def test_a_whole_request_holds_a_bounded_number_of_chunks_and_cancelling_drops_them_all():
    model = Model()
    (await asked_for(speak(model, streaming=False))).cancel()
    await settled()
    assert [future.cancelled() for future in model.futures] == [True] * WHOLE_AHEAD


def test_the_first_chunk_is_submitted_at_once_and_is_cancelled_if_the_stream_is_never_read():
    model = Model()
    AudioStream(next(chunks_of(None, True)), model, 24_000, streaming=True).close()
    assert [future.cancelled() for future in model.futures] == [True]


@on_a_loop
async def test_a_reader_that_leaves_cancels_the_rest():
    model = Model()
    await asked_for(pieces := speak(model))
    model.finish(0)
    await settled()
    await pieces.aclose()
    await settled()
    assert [future.cancelled() for future in model.futures] == [False, True, True]


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lambda future: future.set_exception(SynthesisError()), SynthesisError), (Future.cancel, UnavailableError)],
)
@on_a_loop
async def test_a_fault_follows_the_good_pieces_and_is_never_a_clean_end(fault, error):
    model = Model()
    first = await asked_for(pieces := speak(model, streaming=False))
    fault(model.futures[1])
    model.finish(0)
    assert (await first).samples[0] == 1
    with pytest.raises(error):
        await anext(pieces)
    assert all(future.done() for future in model.futures)


@pytest.mark.parametrize("refused", [0, 2])
def test_a_refusal_is_raised_where_its_chunk_would_be(refused):
    def synthesize(chunk):
        if chunk.index == refused:
            raise BusyError
        return instant(chunk)

    heard = []
    with pytest.raises(BusyError):
        heard.extend(iterate(speak(synthesize)))
    assert len(heard) == refused


def test_a_fault_in_planning_follows_the_good_pieces():
    async def refuse(work):
        raise InputError

    heard = []
    with pytest.raises(InputError):
        heard.extend(iterate(speak(instant, streaming=False, plan=refuse)))
    assert len(heard) == 1


def test_silence_needs_no_model():
    [piece] = iterate(speak(None, "…"))
    assert np.array_equal(piece.samples, np.zeros(12_000))


def test_streams_finished_by_many_threads_each_get_all_their_pieces_in_order():
    counts = random.Random(0).choices(range(1, 40), k=30)
    with ThreadPoolExecutor(4) as model, ThreadPoolExecutor(8) as readers:

        def listen(count):
            text = "\n\n".join([SENTENCES[4]] * count)
            pieces = iterate(speak(lambda chunk: model.submit(audio_of, chunk), text, streaming=False))
            return [piece.samples[-500] for piece in pieces]

        heard = list(readers.map(listen, counts, timeout=60))
    assert heard == [list(range(1, count + 1)) for count in counts]
