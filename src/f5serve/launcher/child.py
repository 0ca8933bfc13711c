"""The launcher's child processes, and ways to wait for them."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from f5serve.core.process import if_killed

# Asks the kernel for SIGKILL when the parent dies (PR_SET_PDEATHSIG), then becomes the command if it still lives.
_TIED = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); "
    "os.getppid() == int(sys.argv[1]) and os.execv(sys.argv[2], sys.argv[2:])"
)
_PROBE_SECONDS = 0.05


class ChildFailed(Exception):
    """A child that shares the terminal has failed, and has already said why."""


@asynccontextmanager
async def child(
    command: Sequence[str], variables: Mapping[str, str], **streams: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run `command`. It and its descendants are killed when the block ends, or this process is.

    It has a session of its own, so that Ctrl-C reaches only the launcher, which stops things in the right order.
    """
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-c", _TIED, str(os.getpid()), *command),
        env={**os.environ, **variables},
        stdin=asyncio.subprocess.DEVNULL,
        start_new_session=True,
        **streams,
    )
    try:
        with if_killed('kill -s KILL -- "-$1"', process.pid):  # the kernel's signal reaches no grandchild
            yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def f5serve_command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "f5serve", *arguments]


def ending(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


async def terminate(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    await process.wait()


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


async def until_ok(host: str, port: int, path: str) -> None:
    """Wait until a GET is answered with status 200."""
    while True:
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(host, port)
            try:
                writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
                if b" 200 " in await reader.readline():
                    return
            finally:
                writer.close()
        await asyncio.sleep(_PROBE_SECONDS)
