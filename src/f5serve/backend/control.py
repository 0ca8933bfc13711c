"""A model process's end of its socket to the launcher.

Triton cannot be asked to drain, and does not notice a model that dies. So each model connects here: it takes
commands, says why it fails, and shows its death by hanging up. Every message is a line of JSON, [verb, text].
"""

import json
import logging
import os
import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress

from f5serve.core.errors import F5ServeError

log = logging.getLogger(__name__)

ADDRESS_VARIABLE = "_F5SERVE_CONTROL_SOCKET"
LOG_PREFIX = "f5serve: "  # by which the launcher tells a model's log from the rest of Triton's output


def encode(verb: str, text: str = "") -> bytes:
    return json.dumps([verb, text]).encode() + b"\n"


class ControlClient:
    """Under a plain tritonserver nobody listens, and a failure is only logged."""

    def __init__(self, model: str) -> None:
        self._socket: socket.socket | None = None
        if address := os.environ.get(ADDRESS_VARIABLE):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(address)
        self._send("hello", model)

    @property
    def connected(self) -> bool:
        return self._socket is not None

    def run_commands(self, commands: Mapping[str, Callable[[], None]]) -> None:
        """Run the launcher's commands in turn, on a thread of their own."""
        if self._socket:
            threading.Thread(target=self._run, args=(self._socket, commands), name="control", daemon=True).start()

    def fail(self, error: BaseException) -> None:
        """Say that this model cannot go on, which ends `serve`."""
        message = str(error) if isinstance(error, F5ServeError) else "".join(traceback.format_exception(error))
        if self._socket:
            self._send("failed", message.strip())
        else:
            log.error("%s", message)

    def took_a_call(self) -> None:
        """Say that `execute` is about to return. See `launcher.queues`."""
        self._send("took", flags=socket.MSG_DONTWAIT)  # a launcher that is not reading must not hold the model up

    def close(self) -> None:
        """Say that Triton is unloading this model, so that its end is not taken for a crash."""
        self._send("closed")

    def _run(self, connection: socket.socket, commands: Mapping[str, Callable[[], None]]) -> None:
        for line in connection.makefile("rb"):
            try:
                commands[json.loads(line)[0]]()
            except Exception as error:
                self.fail(error)
            else:
                self._send("done")

    def _send(self, verb: str, text: str = "", flags: int = 0) -> None:
        if self._socket:
            with suppress(OSError):  # the launcher has gone, and this process is about to follow
                self._socket.sendall(encode(verb, text), flags)
