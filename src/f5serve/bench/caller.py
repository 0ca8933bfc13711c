"""Send one request of a workload and time it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeoutError
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.bench.outcome import Outcome
from f5serve.bench.settings import Target
from f5serve.client.grpc import GrpcClient
from f5serve.client.manifest import Entry
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.streaming.chunker import write_script
from f5serve.streaming.stream import Narration
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace

T = TypeVar("T")

_CLIPS_KEPT = 128  # a large set's clips would fill gigabytes


class Caller:
    """Any number of threads may call at once. Every request has the same options, seed included."""

    def __init__(self, target: Target, options: Options, deployment: dict[str, Any]) -> None:
        self._target = target
        self._options = options
        self._reading = Normaliser.described(deployment)
        self._decode = lru_cache(_CLIPS_KEPT)(decode)
        self._paces: dict[tuple[object, str], Pace] = {}

    def call(
        self, client: GrpcClient, entry: Entry, due: float | None = None, on_underrun: Callable[[], None] = lambda: None
    ) -> tuple[Outcome, list[np.ndarray]]:
        """The outcome and its audio. Times count from `due`, if given, so that a late sender hides no delay.

        `on_underrun` is called while the request is still running.
        """
        outcome, pieces = Outcome(entry.id, entry.text), []
        start = time.perf_counter()
        try:
            clip = Clip(*self._decode(entry.prompt_audio), entry.prompt_text)
            start = due or time.perf_counter()
            for piece in self._pieces(client, entry, clip, start + self._target.timeout):
                pieces.append(piece)
                if self._target.route == "whole":
                    outcome.audio_seconds = len(piece) / SAMPLE_RATE
                else:
                    outcome.play(time.perf_counter() - start, len(piece) / SAMPLE_RATE)
                if outcome.underruns:
                    on_underrun()
            if not outcome.audio_seconds:
                outcome.cause, outcome.error = "no_audio", "The reply held no audio"
        except (F5ServeError, FutureTimeoutError) as error:
            if isinstance(error, F5ServeError) and time.perf_counter() - start < self._target.timeout:
                outcome.cause, outcome.error = error.cause, str(error)
            else:
                outcome.cause, outcome.error = "timeout", f"Not finished within {self._target.timeout:g} s"
        outcome.started, outcome.latency = start, time.perf_counter() - start
        return outcome, pieces

    def _pieces(self, client: GrpcClient, entry: Entry, clip: Clip, deadline: float) -> Iterator[np.ndarray]:
        if self._target.route == "whole":
            yield _wait(client.speak(entry.text, clip, self._options), deadline).samples
        elif self._target.route == "stream":
            yield from client.stream(entry.text, clip, self._options, timeout=deadline - time.perf_counter())
        else:
            yield from self._narrate(client, entry, clip, deadline)

    def _narrate(self, client: GrpcClient, entry: Entry, clip: Clip, deadline: float) -> Iterator[np.ndarray]:
        voice = entry.prompt_audio, entry.prompt_text
        if voice not in self._paces:  # the gateway keeps a stored voice's pace too
            self._paces[voice] = prepare_reference(clip.samples, clip.rate, clip.transcript).pace
        script = write_script(entry.text, self._paces[voice], self._options, self._reading, streaming=True)
        narration = Narration(script, partial(client.submit, clip))
        try:
            while (piece := _wait(narration.next_piece(), deadline)) is not None:
                yield piece
        finally:
            narration.cancel()


def _wait(future: Future[T], deadline: float) -> T:
    try:
        return future.result(deadline - time.perf_counter())
    finally:
        future.cancel()
