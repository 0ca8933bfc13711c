"""Chunks on their way from the stream model to f5_tts, one BLS call each."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from f5serve.client import protocol
from f5serve.client.clip import Clip
from f5serve.core.chunk import Chunk
from f5serve.core.futures import fail, resolve
from f5serve.server import capacity
from f5serve.server.models import wire
from f5serve.server.models.front import RELAYED
from f5serve.synthesis.admission import Admission
from f5serve.synthesis.urgent_pool import UrgentPool


class Relay:
    """A call holds a thread until its audio is back, so each sort of call has threads of its own.

    A first chunk never waits for one, since its stream must be admitted or refused at once. Later chunks wait
    their turn by deadline.
    """

    def __init__(self, max_queue: int) -> None:
        streams = capacity.max_streams(max_queue)
        self._admission = Admission(streams)
        self._first = ThreadPoolExecutor(streams, "f5serve-first")
        self._later = {
            "live": UrgentPool(capacity.LIVE_CALLS, "f5serve-live"),
            "bulk": UrgentPool(capacity.BULK_CALLS, "f5serve-bulk"),
        }
        self._cancelling = ThreadPoolExecutor(capacity.SPARE_CALLS, "f5serve-cancel")

    def submit(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        result = self._admission.admit(chunk)
        due = time.monotonic() + chunk.due_in
        call = partial(_call, clip, chunk, due, result)
        if chunk.index == 0:
            self._first.submit(call)
        else:
            self._later[chunk.options.priority].submit(due, call)
        return result

    def cancel(self, stream: str) -> Future[np.ndarray]:
        """Have f5_tts drop the stream's chunks, which frees the threads that wait for them."""
        tensors, parameters = protocol.cancel_request(protocol.CANCEL_STREAM, stream)
        return self._cancelling.submit(wire.call, protocol.MODEL, tensors, {**parameters, RELAYED: True})

    def drain(self) -> None:
        self._admission.drain()


def _call(clip: Clip, chunk: Chunk, due: float, result: Future[np.ndarray]) -> None:
    if result.done():
        return
    try:
        parameters = protocol.chunk_parameters(replace(chunk, due_in=due - time.monotonic()))
        tensors = protocol.request_tensors(chunk.text, clip, chunk.options)
        samples = wire.call(protocol.MODEL, tensors, {**parameters, RELAYED: True})
    except Exception as error:
        fail(result, error)
    else:
        resolve(result, samples)
