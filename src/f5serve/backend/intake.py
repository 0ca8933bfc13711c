"""The threads that work on clips and text, so that `execute` can return at once."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from f5serve.core import limits
from f5serve.core.options import Options
from f5serve.core.priority_pool import PriorityPool

QUICK_THREADS = 4
SHORT_TIMED_CHARACTERS = 500

_CHARACTERS_A_SECOND = 2_000  # by which a shorter text overtakes, so that a long one's turn still comes
_BULK_SECONDS = 3_600


class Intake:
    """Live before bulk, and short before long. Work that can take seconds never holds the others' threads.

    Such work holds the GIL, so a second thread for it would only slow the rest.
    """

    def __init__(self) -> None:
        self._quick = PriorityPool(QUICK_THREADS, "f5serve-intake")
        self._timed = PriorityPool(1, "f5serve-timed")  # with a duration, the whole text is planned before it starts
        self._books = PriorityPool(1, "f5serve-books")  # without, it is only checked

    def submit(
        self, text: str, options: Options, job: Callable[[], None], *, is_chunk: bool, until: Future[Any]
    ) -> None:
        """`job` is dropped if the future is done before its turn."""
        if options.duration is not None and len(text) > SHORT_TIMED_CHARACTERS and not is_chunk:
            pool = self._timed
        else:
            pool = self._books if len(text) > limits.MAX_TEXT_CHARACTERS else self._quick
        delay = len(text) / _CHARACTERS_A_SECOND + _BULK_SECONDS * (options.priority == "bulk")
        pool.submit_until(until, time.monotonic() + delay, job)
