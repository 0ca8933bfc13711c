"""The launcher's end of the socket to each model process. `backend.control` describes the messages."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from f5serve.backend.control import encode


class ControlServer:
    """It calls `failed` with a model's name and what happened to it."""

    def __init__(self, failed: Callable[[str, str], None], took_a_call: Callable[[], None]) -> None:
        self._failed, self._took_a_call = failed, took_a_call
        self._models: dict[str, tuple[asyncio.StreamWriter, asyncio.Event]] = {}

    async def listen(self, path: Path) -> asyncio.AbstractServer:
        return await asyncio.start_unix_server(self._serve, path, limit=2**24)

    async def command(self, model: str, verb: str) -> None:
        """Return once the model has done it. If it fails instead, this waits for ever."""
        writer, done = self._models[model]
        done.clear()
        writer.write(encode(verb))
        await done.wait()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        model, verb, done = "", "", asyncio.Event()
        with suppress(ConnectionError, asyncio.CancelledError):
            async for line in reader:
                verb, text = json.loads(line)
                if verb == "hello":
                    model = text
                    self._models[model] = writer, done
                elif verb == "took":
                    self._took_a_call()
                elif verb == "done":
                    done.set()
                elif verb == "failed":
                    self._failed(model, text)
        writer.close()
        if verb != "closed":
            self._failed(model, "its process has died. The kernel's log says if the host ran out of memory")
