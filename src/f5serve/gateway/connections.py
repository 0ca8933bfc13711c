"""Limits on how many connections are open, and on how long each may do nothing."""

import asyncio
import fcntl
import json
import logging
import resource
import sys
import termios
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from f5serve.core.logs import Throttle
from f5serve.gateway.errors import ApiError
from f5serve.gateway.places import COUNTED_PATHS

log = logging.getLogger(__name__)
log.addFilter(Throttle(burst=5, a_second=0.1))

HEADER_SECONDS = 20.0  # for a new connection's first request
KEEP_ALIVE_SECONDS = 75.0  # longer than a load balancer's usual 60, so that it never reuses a closing connection
PAUSE_SECONDS = 600.0  # for a listener who reads nothing

_SPARE_FILES = 256  # for Triton, voices, encoders, uploads on the disk, and connections that are not yet counted
_MOST_UNSENT_BYTES = 16 << 20  # on a socket. Audio waits for room, but the answers to a client's pings cannot
# Read at a time. Parsing costs by the line, so a body in tiny chunks would otherwise hold the event loop.
_READ_BYTES, _MANY_LINES, _READ_BYTES_AFTER_MANY_LINES = 16 << 10, 50, 512


def room_for(wanted: int) -> int:
    """Raise the limit on open files as far as `wanted` connections need. Gives the number that fit."""
    soft, hard = (sys.maxsize if each < 0 else each for each in resource.getrlimit(resource.RLIMIT_NOFILE))
    if soft < (ample := 2 * wanted + _SPARE_FILES):  # a connection may be sent a file of the OpenAPI page
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports
            raised = min(hard, ample)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            soft = raised
    fitting = min(wanted, max(soft - _SPARE_FILES, soft // 4))
    if fitting < wanted:
        log.warning(
            "The limit of %d open files has room for %d connections, not %d. Raise it to %d, as with ulimit -n",
            *(soft, fitting, wanted, wanted + _SPARE_FILES),
        )
    return fitting


class Connections:
    """When all places are taken, a new connection gets one from whoever holds the most that are not at work."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._owners: dict[Connection, str | None] = {}  # of the last request that each has had an answer to
        self._held: defaultdict[str | None, dict[Connection, None]] = defaultdict(dict)  # the longest silent first

    def admit(self, connection: "Connection") -> bool:
        if len(self._owners) >= self._limit:
            log.warning("The gateway has reached its limit of %d connections (--max-connections)", self._limit)
            largest_first = sorted(self._held.values(), key=len, reverse=True)
            if (idle := next((each for each in chain(*largest_first) if not each.is_at_work()), None)) is None:
                return False
            idle.drop()
        self._file(connection, None)
        return True

    def heard(self, connection: "Connection") -> None:
        self.answered(connection, self._owners.get(connection))

    def answered(self, connection: "Connection", owner: str | None) -> None:
        if connection in self._owners:
            self.forget(connection)
            self._file(connection, owner)

    def forget(self, connection: "Connection") -> None:
        self._held[self._owners.pop(connection, None)].pop(connection, None)

    def _file(self, connection: "Connection", owner: str | None) -> None:
        self._owners[connection], self._held[owner][connection] = owner, None

    def refusal(self) -> bytes:
        error = ApiError(503, f"The gateway has reached its limit of {self._limit:,} connections", "connection_limit")
        body = json.dumps(error.body())
        head = (
            "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json"
        )
        return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


@dataclass
class SocketState:
    """In a WebSocket's `scope["state"]["socket"]`, where its connection and its route tell each other these."""

    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    is_at_work: bool = False


class Connection(H11Protocol):
    """uvicorn's, whose only clock runs between requests, is stopped by any byte, and ignores unread audio."""

    def __init__(self, among: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._among = among
        self._is_refused = False
        self.socket: _Socket | None = None  # which it has become
        self.ws_protocol_class = partial(_Socket, self)  # type: ignore[assignment]
        self._unread, self._moved = 0, time.monotonic()
        self._request_due = self._moved + HEADER_SECONDS

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.max_size = _READ_BYTES
        self._is_refused = not self._among.admit(self)
        self._timer: asyncio.Handle = self.loop.call_later(HEADER_SECONDS / 4, self._check)
        if self._is_refused:
            # Closing at once, with the request unread, would reset the connection before the client had read this.
            transport.write(self._among.refusal())
            self._timer.cancel()
            self._timer = self.loop.call_later(0.02, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self.leave()
        super().connection_lost(exc)

    def leave(self) -> None:
        self._timer.cancel()
        self._among.forget(self)

    def note_answer(self) -> None:
        self._among.answered(self, self._owner())

    def data_received(self, data: bytes) -> None:
        if not self._is_refused:
            self._among.heard(self)
            is_dense = data.count(b"\r\n") > _MANY_LINES
            self.transport.max_size = _READ_BYTES_AFTER_MANY_LINES if is_dense else _READ_BYTES  # type: ignore[attr-defined]
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._request_due = time.monotonic() + KEEP_ALIVE_SECONDS
        self.note_answer()
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """`_check` closes it instead. The kernel soon drops what a closed connection has yet to send."""

    def is_at_work(self) -> bool:
        """On a whole request of the kind that a key may have only so many of."""
        if self.socket:
            return self.socket.state.is_at_work
        if not self._is_serving() or self.cycle.more_body or not self.cycle.scope["path"].startswith(COUNTED_PATHS):
            return False
        return not self.flow.write_paused or self._owner() is not None

    def drop(self) -> None:
        self._among.forget(self)
        self.transport.abort()

    def _owner(self) -> str | None:
        record = getattr(self.socket or self.cycle, "scope", {"state": {}})["state"].get("record")
        return record.caller.owner if record and record.caller else None

    def _is_serving(self) -> bool:
        return self.socket is not None or (self.cycle is not None and not self.cycle.response_complete)

    def _check(self) -> None:
        now, unread = time.monotonic(), self._unread_bytes()
        # A socket's pings add to what is unread, whether its client reads or not.
        if not unread or unread < self._unread or (unread > self._unread and not self.socket):
            self._moved = now
        self._unread = unread
        is_stalled = now - self._moved > (PAUSE_SECONDS if self._owner() else KEEP_ALIVE_SECONDS)
        is_idle = not (unread or self._is_serving()) and now > self._request_due
        if is_stalled or is_idle:
            self.drop()
        else:
            self._timer = self.loop.call_later(HEADER_SECONDS / 4, self._check)

    def _unread_bytes(self) -> int:
        """Ours, and the kernel's where it tells."""
        queued = bytearray(4)
        with suppress(OSError, ValueError):
            fcntl.ioctl(self.transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, queued)
        return self.transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder)


class _Socket(WebSocketsSansIOProtocol):
    """uvicorn's, which takes a connection over. That connection still counts it, and drops it if it reads nothing."""

    def __init__(self, connection: Connection, app_state: dict[str, Any], **arguments: Any) -> None:
        self.state, self._connection, connection.socket = SocketState(), connection, self
        super().__init__(app_state=app_state | {"socket": self.state}, **arguments)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.leave()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._connection.note_answer()
        super().data_received(data)
        if self.transport.get_write_buffer_size() > _MOST_UNSENT_BYTES:
            self._connection.drop()

    def shutdown(self) -> None:
        """uvicorn would close it at once. Its route does, when its contexts have finished."""
        self.state.stopping.set()
