"""Choose the loads of a sweep. Each generator yields a load, is sent whether it held, and yields None at the end."""

from collections.abc import Generator, Iterable

BISECTIONS = 3

Loads = Generator[float | None, bool, None]


def climb(loads: Iterable[float]) -> Loads:
    """The loads in rising order, until two in a row have missed: the rest would only build a backlog."""
    misses = 0
    for load in sorted(set(loads)):
        misses = 0 if (yield load) else misses + 1
        if misses == 2:
            break
    yield None


def search(start: float, most: float, *, whole: bool) -> Loads:
    """Double the load until it misses, then bisect between the last two."""
    low, high = 0.0, min(start, most)
    while low < most and (yield high):
        low, high = high, min(2 * high, most)
    for _ in range(BISECTIONS):
        middle = (low + high) // 2 if whole else (low + high) / 2
        if middle == low:
            break
        low, high = (middle, high) if (yield middle) else (low, middle)
    yield None
