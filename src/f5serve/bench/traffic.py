"""When requests are sent: by tasks in a closed loop, by Poisson arrivals, or by listeners in real time.

Each pattern calls `send(number, due)` from its own threads, and returns when every request has ended.
"""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from f5serve.bench.report import Outcome
from f5serve.bench.settings import MAX_IN_FLIGHT, Loop
from f5serve.core.futures import first_done

Send = Callable[[int, float | None], Outcome]
Traffic = Callable[[Send, threading.Event], None]


def closed_loop(send: Send, stop: threading.Event, *, loop: Loop) -> None:
    """Each task sends a batch of requests at once, and its next batch when all of them are back."""
    starts = itertools.count(0, loop.batch_size)
    requests, end = loop.requests or math.inf, time.perf_counter() + (loop.seconds or math.inf)

    def task() -> None:
        while not stop.is_set() and time.perf_counter() < end and (first := next(starts)) < requests:
            numbers = [number for number in range(first, first + loop.batch_size) if number < requests]
            if len(numbers) == 1:
                send(first, None)
            else:
                _together(partial(send, number, None) for number in numbers)

    _together([task] * loop.num_tasks)


def arrival_times(count: int, seconds: float, seed: int) -> list[float]:
    """A Poisson process, given its count: even a short level then offers just the rate that was asked for."""
    return sorted(np.random.default_rng(seed).uniform(0, seconds, count).tolist())


def open_loop(send: Send, stop: threading.Event, *, arrivals: list[float]) -> None:
    """Requests arrive on time, however many are still waiting."""
    start = time.perf_counter()

    def arriving() -> Iterator[Callable[[], Outcome]]:
        for number, arrival in enumerate(arrivals):
            if stop.wait(start + arrival - time.perf_counter()):
                return
            yield partial(send, number, start + arrival)

    _together(arriving())


def steady_joins(count: int, lengths: Sequence[float]) -> tuple[list[int], list[float]]:
    """Each listener's first utterance and when it asks for it, as if all had long been playing these lengths in turn.

    So requests come at their steady rate from the start, with no wave when the short ones come round again.
    """
    ends = np.cumsum(lengths)
    moments = np.array(arrival_times(count, ends[-1], seed=count))
    playing = np.searchsorted(ends, moments)
    return (playing + 1).tolist(), (ends[playing] - moments).tolist()


def listeners(
    send: Send, stop: threading.Event, *, joins: Sequence[float], seconds: float, firsts: Sequence[int] | None = None
) -> None:
    """Each listener asks when it joins, and again whenever its playback ends, until `seconds` have passed.

    One that is told to retry waits that long, and asks for the same again.
    """
    start = time.perf_counter()

    def listen(number: int, due: float) -> None:
        while due < start + seconds and not stop.wait(due - time.perf_counter()):
            outcome = send(number, due)
            due += max(outcome.played_until, outcome.latency + outcome.retry_after)
            number += not outcome.retry_after

    numbers = range(len(joins)) if firsts is None else firsts
    _together(partial(listen, number, start + join) for number, join in zip(numbers, joins, strict=True))


def _together(jobs: Iterable[Callable[[], object]]) -> None:
    with ThreadPoolExecutor(MAX_IN_FLIGHT) as pool:
        for job in [pool.submit(job) for job in jobs]:
            # In short waits, since Python handles a signal that another thread caught only when this one wakes.
            first_done([job], lambda: None).pop().result()
