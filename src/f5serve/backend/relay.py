"""Chunks on their way from the stream model to f5_tts, one BLS call each."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from f5serve.backend import capacity, wire
from f5serve.client import protocol
from f5serve.client.balancer import BUSY_PATIENCE
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError
from f5serve.core.futures import fail, resolve
from f5serve.core.priority_pool import PriorityPool
from f5serve.core.tracing import Span, end_span

T = TypeVar("T")

_RETRY_SECONDS = 0.02


class Relay:
    """A call holds a thread until its audio is back, so each sort of call has threads of its own.

    A first chunk never waits for one, since its stream must be admitted or refused at once. Later chunks wait
    their turn by deadline.
    """

    def __init__(self, max_queue: int) -> None:
        self._first = ThreadPoolExecutor(capacity.max_streams(max_queue), "f5serve-first")
        self._later = {
            "live": PriorityPool(capacity.LIVE_CALLS, "f5serve-live"),
            "bulk": PriorityPool(capacity.BULK_CALLS, "f5serve-bulk"),
        }
        self._cancelling = ThreadPoolExecutor(capacity.SPARE_CALLS, "f5serve-cancel")

    def submit(self, clip: Clip, parent: Span, chunk: Chunk) -> Future[np.ndarray]:
        result: Future[np.ndarray] = Future()
        span, due = parent.call("chunk"), time.monotonic() + chunk.due_in
        result.add_done_callback(partial(end_span, span, chunk=chunk.index))
        call = partial(_relay, clip, replace(chunk, trace=span.carrier()), due, result)
        if chunk.index == 0:
            self._first.submit(call)
        else:
            self._later[chunk.options.priority].submit_until(result, due, call)
        return result

    def cancel(self, stream: str) -> Future[np.ndarray]:
        """Have f5_tts drop the stream's chunks, which frees the threads that wait for them."""
        tensors, parameters = protocol.cancel_request(protocol.CANCEL_STREAM, stream)
        return self._cancelling.submit(_insist, partial(wire.call, protocol.MODEL, tensors, parameters))


def _relay(clip: Clip, chunk: Chunk, due: float, result: Future[np.ndarray]) -> None:
    def call() -> np.ndarray | None:
        if result.done():
            return None
        parameters = protocol.chunk_parameters(replace(chunk, due_in=due - time.monotonic()))
        return wire.call(protocol.MODEL, protocol.request_tensors(chunk.text, clip, chunk.options), parameters)

    try:
        samples = _insist(call) if chunk.index else call()
    except Exception as error:
        fail(result, error)
    else:
        if samples is not None:
            resolve(result, samples)


def _insist(call: Callable[[], T]) -> T:
    """Wait for room. BLS has no priorities, so a stream's later calls share a queue with any flood of new ones."""
    give_up = time.monotonic() + BUSY_PATIENCE
    while time.monotonic() < give_up:
        with suppress(BusyError):
            return call()
        time.sleep(_RETRY_SECONDS)
    return call()
