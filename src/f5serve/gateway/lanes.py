"""Threads for blocking work, of which no key can take more than a few."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Lane = Literal["short", "long", "clip", "later", "voices", "upload"]

# Threads for one key. Its slow work has lanes of its own, since without keys every client is the same caller.
WIDTHS: dict[Lane, int] = {"short": 4, "long": 1, "clip": 2, "later": 2, "voices": 2, "upload": 4}
LONG_TEXT = 20_000  # characters, past which even the start of a stream is "long" work
THREADS = 256  # started as they are needed


class Lanes:
    """For the event loop alone."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "f5serve-lane")
        self._places: dict[tuple[str, Lane], asyncio.Semaphore] = {}

    async def run(self, owner: str, lane: Lane, work: Callable[..., T], *arguments: Any) -> T:
        """Wait behind the same key's work in the same lane. Work that has begun keeps its place even if cancelled."""
        loop, places = (
            asyncio.get_running_loop(),
            self._places.setdefault((owner, lane), asyncio.Semaphore(WIDTHS[lane])),
        )
        await places.acquire()
        running = self._threads.submit(work, *arguments)
        result = asyncio.wrap_future(running)
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(places.release))
        return await result

    def close(self) -> None:
        self._threads.shutdown()
