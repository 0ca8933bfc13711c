"""A chunk that comes in parts, each the reply to a call of its own."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from f5serve.core.errors import SynthesisError
from f5serve.core.futures import fail, resolve, when_done

OnPart = Callable[[np.ndarray], None]

_SAME = 0.01  # two GPUs may round differently, and a step so small is not heard


class Part(NamedTuple):
    samples: np.ndarray
    more: bool


class PartReader:
    """Fetches one part after another, on whichever thread brings each, until `audio` is whole or cancelled."""

    def __init__(self, first: Future[Part], fetch: Callable[[], Future[Part]], on_part: OnPart) -> None:
        self.audio: Future[np.ndarray] = Future()
        self._fetch, self._on_part = fetch, on_part
        self._parts: list[np.ndarray] = []
        when_done(first, self._take)

    def _take(self, reply: Future[Part]) -> None:
        try:
            while reply.done() and not self.audio.done():  # `fetch` may block, and so give a future that is done
                samples, more = reply.result()
                self._parts.append(samples)
                if not more:
                    resolve(self.audio, np.concatenate(self._parts))
                else:
                    self._on_part(samples)
                    reply = self._fetch()
        except Exception as error:
            fail(self.audio, error)
        if not self.audio.done():
            when_done(reply, self._take)


class Resumption:
    """Passes on a chunk's samples once, however often the chunk is begun again."""

    def __init__(self, on_part: OnPart) -> None:
        self._on_part = on_part
        self._given: list[np.ndarray] = []
        self._repeated = np.zeros(0, np.float32)  # of those given, what this attempt has yet to reach

    @property
    def has_begun(self) -> bool:
        return bool(self._given)

    def restart(self) -> None:
        if self._given:
            self._repeated = np.concatenate(self._given)

    def add(self, part: np.ndarray) -> None:
        if count := min(len(part), len(self._repeated)):
            _check_same(part[:count], self._repeated[:count])
            self._repeated = self._repeated[count:]
        if len(new := part[count:]):
            self._given.append(new)
            self._on_part(new)

    def check(self, samples: np.ndarray) -> None:
        """The whole chunk must begin with what was given, and its last part may hold some of that."""
        if len(self._repeated):
            given = np.concatenate(self._given)
            _check_same(samples[: len(given)], given)


def _check_same(again: np.ndarray, given: np.ndarray) -> None:
    if len(again) != len(given) or not np.allclose(again, given, rtol=0, atol=_SAME):
        raise SynthesisError(
            "A Triton failed in the middle of a sentence, and the sentence came out differently when it was made "
            "again, so it cannot go on. Replicas must have the same model, engine and precision"
        )
