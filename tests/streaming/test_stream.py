import asyncio
import gc
import random
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

from f5serve.core.errors import BusyError, SynthesisError, UnavailableError
from f5serve.core.options import Options
from f5serve.streaming.chunker import write_script
from f5serve.streaming.stream import STREAM_AHEAD, WHOLE_AHEAD, Narration
from f5serve.text.normaliser import Normaliser
from tests.support.texts import PACE, SENTENCES, passage


def audio_of(chunk):
    return np.full(1_000, chunk.index + 1, np.float32)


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


def instant(chunk):
    future = Future()
    future.set_result(audio_of(chunk))
    return future


def narrate(submit, text=None, *, streaming=True, clock=lambda: 100.0):
    script = write_script(text or passage(600), PACE, Options(seed=1), Normaliser(), streaming=streaming)
    return Narration(script, submit, clock)


def test_chunks_run_together_and_are_joined_in_order():
    model = Model()
    whole = narrate(model, passage(150), streaming=False).whole()
    count = len(model.chunks)
    assert " ".join(chunk.text for chunk in model.chunks) == passage(150)
    model.finish(*reversed(range(count)))
    samples = whole.result(0)
    plateaus = samples[1:][(np.diff(samples) == 0) & (samples[1:] > 0)]
    assert count > 2
    assert list(dict.fromkeys(plateaus)) == list(range(1, count + 1))
    assert np.abs(np.diff(samples)).max() < 0.01 * count


def test_a_single_chunk_is_returned_untouched():
    assert np.array_equal(narrate(instant, "Hello.", streaming=False).whole().result(0), np.ones(1_000))


def test_a_whole_request_holds_a_bounded_number_of_chunks():
    model = Model()
    narrate(model, streaming=False).whole()
    assert len(model.chunks) == WHOLE_AHEAD


def test_a_stream_sends_its_opening_alone_and_stays_just_ahead_of_its_reader():
    model = Model()
    narration = narrate(model)
    assert [(chunk.opening, chunk.due_in) for chunk in model.chunks] == [(True, 0)]
    model.finish(0, 1)
    assert len(model.chunks) == STREAM_AHEAD
    narration.next_piece().result(0)
    assert [chunk.opening for chunk in model.chunks] == [True] + [False] * STREAM_AHEAD


def test_a_later_chunk_is_due_when_playback_reaches_it():
    model, now = Model(), [100.0]
    lines = list(write_script(passage(600), PACE, Options(), Normaliser(), streaming=True).lines)
    ends = np.cumsum([line.seconds + line.pause for line in lines])
    narration = narrate(model, clock=lambda: now[0])
    narration.next_piece()
    model.finish(0)
    narration.next_piece()
    now[0] += 0.5
    model.finish(1)
    assert [chunk.due_in for chunk in model.chunks[1:]] == pytest.approx([ends[0], ends[1], ends[2] - 0.5])


def test_pieces_that_were_read_are_not_kept():
    pieces = iter(narrate(instant))
    early = [weakref.ref(next(pieces)) for _ in range(3)]
    next(pieces)
    gc.collect()
    assert [piece() for piece in early] == [None] * 3


def test_thousands_of_instant_chunks_do_not_overflow_the_stack():
    assert narrate(instant, "Go.\n\n" * 2_000, streaming=False).whole().result(0).max() == 2_000


@pytest.mark.parametrize("how", ["cancel", "piece", "whole"])
def test_cancelling_drops_every_chunk_and_sends_no_more(how):
    model = Model()
    narration = narrate(model, streaming=False)
    {"cancel": lambda: narration, "piece": narration.next_piece, "whole": narration.whole}[how]().cancel()
    assert [future.cancelled() for future in model.futures] == [True] * WHOLE_AHEAD
    assert narration.next_piece().cancelled()


def test_a_reader_that_leaves_cancels_the_rest():
    model = Model()
    pieces = iter(narrate(model))
    model.finish(0)
    next(pieces)
    pieces.close()
    assert [future.cancelled() for future in model.futures] == [False, True, True]


@pytest.mark.parametrize(
    ("fault", "error"),
    [(lambda future: future.set_exception(SynthesisError()), SynthesisError), (Future.cancel, UnavailableError)],
)
def test_a_fault_follows_the_good_pieces_and_is_never_a_clean_end(fault, error):
    model = Model()
    narration = narrate(model, streaming=False)
    fault(model.futures[1])
    model.finish(0)
    assert narration.next_piece().result(0)[0] == 1
    assert isinstance(narration.next_piece().exception(0), error)
    assert isinstance(narration.next_piece().exception(0), error)
    assert all(future.done() for future in model.futures)


@pytest.mark.parametrize("refused", [0, 2])
def test_a_refusal_is_raised_where_its_chunk_would_be(refused):
    def submit(chunk):
        if chunk.index == refused:
            raise BusyError
        return instant(chunk)

    heard = []
    with pytest.raises(BusyError):
        heard.extend(narrate(submit))
    assert len(heard) == refused


def test_silence_needs_no_model():
    [piece] = narrate(None, "…")
    assert np.array_equal(piece, np.zeros(12_000))


def test_an_event_loop_reads_the_same_pieces():
    async def read():
        return [piece async for piece in narrate(instant)]

    assert np.array_equal(np.concatenate(asyncio.run(read())), np.concatenate(list(narrate(instant))))


def test_streams_finished_by_many_threads_each_get_all_their_pieces_in_order():
    counts = random.Random(0).choices(range(1, 40), k=30)
    with ThreadPoolExecutor(4) as model, ThreadPoolExecutor(8) as readers:

        def listen(count):
            text = "\n\n".join([SENTENCES[4]] * count)
            pieces = narrate(lambda chunk: model.submit(audio_of, chunk), text, streaming=False)
            return [piece[500] for piece in pieces]

        heard = list(readers.map(listen, counts, timeout=60))
    assert heard == [list(range(1, count + 1)) for count in counts]
