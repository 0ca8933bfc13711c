"""Chunks on their way from the stream model to f5_tts, one BLS call for each, or for each of its parts.

BLS (business logic scripting) is one model's call to another inside Triton. A gRPC call would hold no thread, but a
model knows neither the address of a user's own Triton nor the credentials that it may demand.
"""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from f5serve.backend import capacity, wire
from f5serve.client import protocol
from f5serve.client.balancer import BUSY_PATIENCE
from f5serve.client.parts import Part, PartReader
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError
from f5serve.core.futures import resolved, then, when_done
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

    def synthesize(self, clip: Clip, parent: Span, chunk: Chunk) -> Future[np.ndarray]:
        span, due = parent.call("chunk"), time.monotonic() + chunk.due_in
        call_id, dropped = uuid.uuid4().hex, threading.Event()

        def begin() -> Part:
            parameters = protocol.chunk_parameters(replace(chunk, due_in=due - time.monotonic(), trace=span.carrier()))
            tensors = protocol.request_tensors(chunk.text, clip, chunk.options)
            outputs = [] if chunk.on_part else [protocol.WAVEFORM]  # Triton would refuse a name that it lacks
            return wire.part(wire.call(protocol.MODEL, tensors, {**parameters, protocol.CALL_ID: call_id}, outputs))

        def follow_up() -> Part:
            outputs = [protocol.WAVEFORM, protocol.MORE]
            return wire.part(wire.call(protocol.MODEL, *protocol.continue_request(call_id), outputs))

        def call() -> np.ndarray:
            first = _insist(begin, dropped) if chunk.index else begin()
            if not chunk.on_part:
                return first.samples
            reader = PartReader(resolved(first), lambda: resolved(_insist(follow_up, dropped)), chunk.on_part)
            return reader.audio.result()

        def end(audio: Future[np.ndarray]) -> None:
            end_span(span, audio, chunk=chunk.index)
            if audio.cancelled():
                dropped.set()
                self.cancel(call_id)

        if chunk.index == 0:
            audio = then(self._first.submit(call), resolved)  # an executor's own future cannot be cancelled as it runs
        else:
            audio = self._later[chunk.options.priority].run(due, call)
        when_done(audio, end)
        return audio

    def cancel(self, call_id: str) -> Future[Any]:
        """Have f5_tts drop a chunk, which frees the thread that waits for it."""
        call = partial(wire.call, protocol.MODEL, *protocol.cancel_request(call_id))
        return self._cancelling.submit(_insist, call, threading.Event())


def _insist(call: Callable[[], T], dropped: threading.Event) -> T:
    """Wait for room. BLS has no priorities, so a stream's later calls share a queue with any flood of new ones."""
    give_up = time.monotonic() + BUSY_PATIENCE
    while True:
        try:
            return call()
        except BusyError:
            if dropped.wait(_RETRY_SECONDS) or time.monotonic() > give_up:
                raise
