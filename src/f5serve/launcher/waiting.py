"""Ways to wait on the launcher's event loop: for a child, for a server, and for several things at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, suppress
from http.client import HTTPException
from typing import Any

from f5serve.client.http import direct
from f5serve.core.process import Child

_POLL_SECONDS = 0.05
_REPLY_SECONDS = 5


class ChildFailed(Exception):
    """A child that shares the terminal has failed, and has already said why."""


async def exit_status(child: Child) -> int:
    while (status := child.poll()) is None:
        await asyncio.sleep(_POLL_SECONDS)
    return status


async def until_ok(url: str) -> None:
    while True:
        with suppress(OSError, HTTPException):
            return await asyncio.to_thread(lambda: direct.open(url, timeout=_REPLY_SECONDS).close())
        await asyncio.sleep(_POLL_SECONDS)


async def race(*runners: Awaitable[Any]) -> int:
    """Run until one ends, and cancel the rest. Raises what it raised, or returns its position."""
    async with _running(runners) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    winner = min(done, key=tasks.index)
    winner.result()
    return tasks.index(winner)


async def together(runners: Iterable[Awaitable[Any]]) -> None:
    """Run until all have ended. The first to raise cancels the rest."""
    async with _running(runners) as tasks:
        await asyncio.gather(*tasks)


@asynccontextmanager
async def _running(runners: Iterable[Awaitable[Any]]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    tasks = [asyncio.ensure_future(runner) for runner in runners]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
