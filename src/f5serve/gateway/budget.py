"""One limit on the memory that large request bodies and whole replies take together."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from f5serve.core.errors import BusyError, InputError

SMALL_BYTES = 2 << 20  # always let in, so that large requests cannot shut out short ones
KEY_SHARE = 0.75

Reserve = Callable[[int], None]


class Budget:
    """For the event loop alone."""

    def __init__(self, megabytes: int, *, shared: bool) -> None:
        """If it is `shared` between keys, none of them may take it all."""
        self._limit = megabytes << 20
        self._share = int(self._limit * (KEY_SHARE if shared else 1))
        self._held: Counter[str] = Counter()
        self.used = 0

    @contextmanager
    def buffer(self, owner: str, what: str, remedy: str) -> Iterator[Reserve]:
        """Give a function that raises the buffer's reservation to a size in bytes, or refuses."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if size <= max(held, SMALL_BYTES):
                return
            if size > self._share:
                raise InputError(
                    f"{what} would take {size >> 20:,} MB, and the limit is {self._share >> 20:,}. {remedy}"
                )
            more = size - held
            if self.used + more > self._limit or self._held[owner] + more > self._share:
                raise BusyError(
                    f"{what} has no room: large uploads and whole replies may hold {self._limit >> 20:,} MB at a time, "
                    f"and those of one key {self._share >> 20:,} MB. Try again later. {remedy}"
                )
            self._count(owner, more)
            held = size

        try:
            yield reserve
        finally:
            self._count(owner, -held)

    def _count(self, owner: str, size: int) -> None:
        self.used += size
        self._held[owner] += size
