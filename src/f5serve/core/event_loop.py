"""An event loop for code that is called from plain threads."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncGenerator, Coroutine, Generator
from concurrent.futures import Future
from contextlib import aclosing
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from f5serve.core.futures import resolve
from f5serve.core.priority_pool import CLOSE_SECONDS

T = TypeVar("T")

_THREAD = "f5serve-loop"


def spawn(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Run it on this process's background loop. Cancelling the future cancels it, from any thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, _loop(os.getpid()))


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Read an asynchronous generator from a plain thread. It starts now, and closing or dropping this cancels it."""
    handed: SimpleQueue[tuple[T, Future[None]] | None] = SimpleQueue()

    async def write() -> None:
        async with aclosing(items):
            async for item in items:
                handed.put((item, taken := Future[None]()))
                await asyncio.wrap_future(taken)

    def read() -> Generator[Any, None, None]:
        writing, is_finalizing = spawn(write()), sys.is_finalizing
        writing.add_done_callback(lambda _: handed.put(None))
        try:
            yield  # taken below, since a generator that has not started never cleans up
            for item, taken in iter(handed.get, None):
                yield item
                resolve(taken, None)
            writing.result()
        finally:
            if not is_finalizing():  # by then the modules, this one and asyncio, have been taken apart
                writing.cancel()

    next(reader := read())
    return reader


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork inherits no thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop


@atexit.register  # on import, so that it follows the exit handlers of a program that uses the loop
def _park() -> None:
    """Let the loop end what it is doing and start nothing more. Even freeing a tensor would abort the exit."""
    parked = threading.Event()

    def stay() -> None:
        parked.set()
        threading.Event().wait()  # a loop that stopped would be collected, and complain of its pending tasks

    if any(thread.name == _THREAD for thread in threading.enumerate()):
        _loop(os.getpid()).call_soon_threadsafe(stay)
        parked.wait(CLOSE_SECONDS)
