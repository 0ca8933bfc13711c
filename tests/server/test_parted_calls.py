"""The server's side of a chunk in parts, at moments that a real Triton does not let a test choose."""

import asyncio
import importlib
import random
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pytest

import f5serve.backend
from f5serve.client.protocol import MORE, WAVEFORM
from f5serve.core.errors import InputError, NonFiniteError, UnavailableError
from f5serve.core.futures import when_done
from f5serve.core.options import Options
from f5serve.core.tracing import Span
from tests.support.scripted_triton import PATIENCE
from tests.support.servers import wait_for


class TritonError(SimpleNamespace):
    INTERNAL = INVALID_ARG = UNAVAILABLE = CANCELLED = None

    def __init__(self, message, code):
        super().__init__(message=message)


@pytest.fixture(scope="module")
def backend():
    """Triton's module exists only inside its processes."""
    names, triton = (
        ("wire", "calls", "pools"),
        SimpleNamespace(
            Tensor=lambda name, array: (name, array),
            InferenceResponse=lambda tensors=(), error=None: error.message if error else dict(tensors),
            TritonError=TritonError,
            TRITONSERVER_RESPONSE_COMPLETE_FINAL=1,
        ),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "triton_python_backend_utils", triton)
        yield SimpleNamespace(**{name: importlib.import_module(f"f5serve.backend.{name}") for name in names})
    for name in names:
        del sys.modules[f"f5serve.backend.{name}"], vars(f5serve.backend)[name]


class OpenChunk:
    """One that has been admitted, under the id "it". `heard` gets each reply's outputs, or its error's message."""

    def __init__(self, module, calls):
        self._module, self.calls, self.heard, self.hung_up = module, calls, Queue(), False
        self.reply = module.PartedReply(self._request())
        self.task = Future()
        when_done(self.task, lambda _: self.reply.fail(asyncio.CancelledError()))
        calls.add(module.Call("Hi.", None, Options(), None, False, Span(), self.reply), self.task, "it")

    def make(self, *samples, final=False):
        self.reply.send({WAVEFORM: np.array(samples, np.float32)}, final=final)

    def follow_up(self):
        self.calls.follow("it", self._request())

    def next(self):
        outputs = self.heard.get(timeout=PATIENCE)
        return outputs if isinstance(outputs, str) else (outputs[WAVEFORM][0].tolist(), outputs[MORE].item())

    def _request(self):
        sender = SimpleNamespace(send=lambda response, _: self.heard.put(response), is_cancelled=lambda: self.hung_up)
        wanted = [WAVEFORM, MORE]
        return self._module.Reply(
            SimpleNamespace(get_response_sender=lambda: sender, requested_output_names=wanted.copy)
        )


@pytest.fixture
def calls(backend):
    yield (calls := backend.calls.OpenCalls())
    calls.close(UnavailableError("stopped"))


@pytest.fixture
def chunk(backend, calls):
    """Its first part has been sent, and no call waits for the second."""
    chunk = OpenChunk(backend.calls, calls)
    chunk.make(1)
    assert chunk.next() == ([1], 1)
    return chunk


def test_a_follow_up_takes_all_that_is_new_and_the_call_is_open_until_its_last_part_is_fetched(chunk, calls):
    chunk.follow_up()
    with pytest.raises(InputError, match="the limit is 1"):
        chunk.follow_up()
    assert chunk.heard.empty()
    chunk.make(2)
    assert chunk.next() == ([2], 1)
    chunk.make(3, 4)
    chunk.make(5, final=True)
    assert len(calls) == 1 and not chunk.reply.closing.done()
    chunk.follow_up()
    assert chunk.next() == ([3, 4, 5], 0)
    assert len(calls) == 0 and chunk.reply.closing.done() and chunk.reply.ended.result(0) is None
    with pytest.raises(UnavailableError, match="No chunk in parts has this id"):
        chunk.follow_up()


def test_a_failure_between_calls_frees_the_place_and_is_told_to_the_next(chunk, calls):
    chunk.reply.fail(NonFiniteError("not finite"))
    assert len(calls) == 0 and chunk.reply.closing.done()
    with pytest.raises(NonFiniteError, match="not finite"):
        chunk.follow_up()


@pytest.mark.parametrize("moment", ["between calls", "while one waits", "once it is made"])
def test_a_cancellation_ends_it_at_any_moment(chunk, calls, moment):
    if moment == "while one waits":
        chunk.follow_up()
    elif moment == "once it is made":
        chunk.make(2, final=True)
    calls.cancel("it")
    chunk.make(3)
    assert len(calls) == 0 and chunk.reply.ended.cancelled()
    assert list(chunk.heard.queue) == ["The request was cancelled"] * (moment == "while one waits")


def test_it_is_dropped_if_nobody_comes_for_it_but_not_while_a_call_waits(backend, chunk, monkeypatch):
    chunk.follow_up()
    monkeypatch.setattr(backend.calls, "ABANDONED_SECONDS", 0)
    assert not chunk.reply.is_cancelled()
    chunk.make(2)
    wait_for(chunk.reply.ended.cancelled, "it to be dropped", PATIENCE)


def test_it_is_dropped_if_the_call_that_waits_hangs_up(chunk):
    chunk.follow_up()
    chunk.hung_up = True
    wait_for(chunk.reply.ended.cancelled, "it to be dropped", PATIENCE)


@pytest.mark.parametrize("call_id", [None, "it"])
def test_it_needs_an_id_of_its_own(chunk, calls, call_id):
    with pytest.raises(InputError, match="needs a call_id that no open call has"):
        calls.check_name(call_id)


def test_racing_threads_lose_and_repeat_no_sample_and_answer_every_call(backend, calls):
    rng, interval = random.Random(1), sys.getswitchinterval()

    def make(chunk, cancelled_at):
        for sample in range(40):
            if sample == cancelled_at:
                calls.cancel("it")
            chunk.make(sample, final=sample == 39)

    sys.setswitchinterval(1e-6)
    try:
        for _ in range(60):
            chunk, cancelled_at, heard = OpenChunk(backend.calls, calls), rng.randrange(80), []
            (maker := threading.Thread(target=make, args=(chunk, cancelled_at))).start()
            with suppress(UnavailableError):
                while not isinstance(part := chunk.next(), str) and (heard.extend(part[0]) or part[1]):
                    chunk.follow_up()
            maker.join()
            assert heard == list(range(len(heard))) and (len(heard) == 40) == (cancelled_at >= 40)
            assert len(calls) == 0 and chunk.heard.empty()
    finally:
        sys.setswitchinterval(interval)


def test_new_voices_hold_up_no_call_whose_voice_is_ready(backend):
    pools, prepared = backend.pools.Pools(), threading.Event()
    call = backend.calls.Call("Hi.", None, Options(), None, True, Span(), SimpleNamespace(arrived=0.0))
    try:
        waiting = [pools.prepare(call, prepared.wait, has_voice=False) for _ in range(16)]
        assert pools.prepare(call, lambda: "begun").result(PATIENCE) == "begun"
        assert not any(each.done() for each in waiting)
    finally:
        prepared.set()
