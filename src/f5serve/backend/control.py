"""The socket between the launcher and each model process.

Triton cannot be asked to drain, and does not notice a model that dies. So each model connects here: it takes
commands, says why it fails, and shows its death by hanging up. Every message is a line of JSON, [verb, text].
"""

import asyncio
import json
import logging
import os
import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from f5serve.core.errors import F5ServeError

log = logging.getLogger(__name__)

ADDRESS_VARIABLE = "_F5SERVE_CONTROL_SOCKET"


def _line(verb: str, text: str = "") -> bytes:
    return json.dumps([verb, text]).encode() + b"\n"


class Link:
    """A model's end. Under a plain tritonserver nobody listens, and a failure is only logged."""

    def __init__(self, model: str) -> None:
        self._socket: socket.socket | None = None
        if address := os.environ.get(ADDRESS_VARIABLE):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(address)
        self._send("hello", model)

    @property
    def connected(self) -> bool:
        return self._socket is not None

    def obey(self, commands: Mapping[str, Callable[[], None]]) -> None:
        """Run the launcher's commands in turn, on a thread of their own."""
        if self._socket:
            threading.Thread(target=self._obey, args=(self._socket, commands), name="control", daemon=True).start()

    def fail(self, error: BaseException) -> None:
        """Say that this model cannot go on, which ends `serve`."""
        message = str(error) if isinstance(error, F5ServeError) else "".join(traceback.format_exception(error))
        if self._socket:
            self._send("failed", message.strip())
        else:
            log.error("%s", message)

    def took_a_call(self) -> None:
        """Say that `execute` is about to return. See `queues`."""
        if self._socket:
            with suppress(OSError):  # a launcher that is not reading must not hold the model up
                self._socket.send(_line("took"), socket.MSG_DONTWAIT)

    def close(self) -> None:
        """Say that Triton is unloading this model, so that its end is not taken for a crash."""
        self._send("closed")

    def _obey(self, connection: socket.socket, commands: Mapping[str, Callable[[], None]]) -> None:
        for line in connection.makefile("rb"):
            try:
                commands[json.loads(line)[0]]()
            except Exception as error:
                self.fail(error)
            else:
                self._send("done")

    def _send(self, verb: str, text: str = "") -> None:
        if self._socket:
            with suppress(OSError):  # the launcher has gone, and this process is about to follow
                self._socket.sendall(_line(verb, text))


class Switchboard:
    """The launcher's end. It calls `failed` with a model's name and what happened to it."""

    def __init__(self, failed: Callable[[str, str], None], took_a_call: Callable[[], None]) -> None:
        self._failed, self._took_a_call = failed, took_a_call
        self._models: dict[str, tuple[asyncio.StreamWriter, asyncio.Event]] = {}

    async def listen(self, path: Path) -> asyncio.AbstractServer:
        return await asyncio.start_unix_server(self._attend, path, limit=2**24)

    async def command(self, model: str, verb: str) -> None:
        """Return once the model has done it. If it fails instead, this waits for ever."""
        writer, done = self._models[model]
        done.clear()
        writer.write(_line(verb))
        await done.wait()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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
