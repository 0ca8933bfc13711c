"""The threads that work on clips and text, which would hold up the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from f5serve.backend.calls import Call
from f5serve.core import limits
from f5serve.core.futures import link, resolve, then
from f5serve.core.priority_pool import PriorityPool

T = TypeVar("T")

_THREADS = 4
_SHORT_TIMED_CHARACTERS = 500
_CHARACTERS_A_SECOND = 2_000  # by which a shorter text overtakes, so that a long one's turn still comes
_BULK_SECONDS = 3_600


class Pools:
    """Live before bulk, and short before long. Work that can take seconds never holds the quick work's threads.

    Such work on a text holds the GIL, so a second thread for it would only slow the rest.
    """

    def __init__(self) -> None:
        self._quick = PriorityPool(_THREADS, "f5serve-prepare")
        self._voices = PriorityPool(_THREADS, "f5serve-voice")  # a new voice can take a second
        self._later = PriorityPool(_THREADS, "f5serve-chunker")
        self._timed = PriorityPool(1, "f5serve-timed")  # with a duration, the whole text is planned before it starts
        self._books = PriorityPool(1, "f5serve-books")  # without, it is only checked

    def prepare(self, call: Call, work: Callable[[], T], *, has_voice: bool = True) -> Future[T]:
        """For a call's clip, the check of its whole text, and its first chunk."""
        pool = self._quick if has_voice else self._voices
        if len(call.text) > limits.MAX_TEXT_CHARACTERS:
            pool = self._books
        if call.options.duration is not None and len(call.text) > _SHORT_TIMED_CHARACTERS and not call.chunk:
            pool = self._timed
        return pool.run(_deadline(call), work)

    def start(self, call: Call, work: Callable[[], Future[T]]) -> Future[T]:
        """For quick work that starts longer work elsewhere. Cancelling the future reaches either."""
        turn: Future[None] = Future()
        result = then(turn, lambda _: work())
        link(result, self._quick.run(_deadline(call), partial(resolve, turn, None)))
        return result

    def plan_next(self, call: Call, work: Callable[[], T]) -> Awaitable[T]:
        return asyncio.wrap_future(self._later.run(_deadline(call), work))


def _deadline(call: Call) -> float:
    bulk = call.options.priority == "bulk"
    return call.reply.arrived + len(call.text) / _CHARACTERS_A_SECOND + _BULK_SECONDS * bulk
