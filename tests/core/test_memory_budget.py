from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from f5serve.core.errors import BusyError, InputError
from f5serve.core.memory_budget import MemoryBudget

MB = 2**20


def test_memory_is_held_until_its_future_is_done_and_small_buffers_always_fit():
    budget, first = MemoryBudget("Clips", limit_mb=100, small_mb=4), Future()
    budget.hold(60 * MB, first)
    budget.hold(40 * MB, Future())
    with pytest.raises(BusyError, match=r"Clips are at their limit of 100 MB\. Try"):
        budget.hold(5 * MB, Future())
    budget.hold(4 * MB, Future())
    first.cancel()
    assert budget.used == 40 * MB


def test_a_buffer_grows_within_its_keys_share():
    budget = MemoryBudget("Clips", limit_mb=100, small_mb=4, share=0.75)
    buffer = partial(budget.buffer, what="The clip", remedy="Send less")
    with buffer("ann") as first, buffer("ann") as second, buffer("bob") as third:
        for size in (10, 70, 50):
            first(size * MB)
        with pytest.raises(BusyError, match="75 MB for one key"):
            second(10 * MB)
        with pytest.raises(InputError, match="would take 76 MB, and the limit is 75"):
            third(76 * MB)
        third(30 * MB)
        assert budget.used == 100 * MB
    assert budget.used == 0


def test_threads_never_pass_the_limit_together():
    budget = MemoryBudget("Clips", limit_mb=10, small_mb=0)

    def seen_while_holding(size):
        with suppress(BusyError), budget.buffer("ann", "The clip", "Send less") as reserve:
            reserve(size * MB)
            return budget.used
        return 0

    with ThreadPoolExecutor(8) as threads:
        assert 0 < max(threads.map(seen_while_holding, [3, 4, 6] * 1_000)) <= 10 * MB
    assert budget.used == 0
