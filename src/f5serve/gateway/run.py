"""Listen, serve, and on SIGTERM finish what has been accepted."""

import asyncio
import gc
import ipaddress
import logging
import math
import os
import signal
import socket
import sys
from functools import partial
from typing import Any

import uvicorn

from f5serve.client.address import join_address
from f5serve.core.errors import SetupError
from f5serve.core.fields import check_range
from f5serve.gateway.app import create_app
from f5serve.gateway.config import Config
from f5serve.gateway.connections import Connection, Connections, room_for

log = logging.getLogger(__name__)

MAX_FRAME_BYTES = 1 << 20  # of a message, past which its socket is closed

_ACCEPTED_AT_ONCE = 16
_BACKLOG = 2_048
_SWITCH_SECONDS = 0.0005  # the event loop waits this long for a thread that plans, after each read and write


def run(config: Config, host: str, port: int) -> None:
    with listen(host, port) as listener:
        warn_if_open(config, listener.getsockname()[0])
        server = create_server(config, warm=True)
        gc.freeze()  # a full collection stops the event loop, and most of what it would visit is imported code
        sys.setswitchinterval(_SWITCH_SECONDS)
        # Once drained, uvicorn raises the signal again for the handler that it found, which must not kill us.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        log.info("The gateway listens on http://%s", join_address(host, listener.getsockname()[1]))
        server.run([listener])


def warn_if_open(config: Config, address: str) -> None:
    if config.keys:
        return
    for variable in ("F5SERVE_API_KEYS", "F5SERVE_API_KEYS_FILE"):
        if os.environ.get(variable) == "":
            log.warning("%s is set but empty, so the gateway asks for no API key", variable)
    if not ipaddress.ip_address(address).is_loopback:
        log.warning("The gateway has no API keys, so anyone who can reach it may use it and change its voices")


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, grace: float) -> None:
        super().__init__(config)
        self._grace = grace

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio accepts a whole backlog before any of it can be counted, so only the kernel gets the long one."""
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(_BACKLOG)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn's own limit is only a last resort, since it gives the requests that it cancels no time to end."""
        deadline = asyncio.get_running_loop().call_later(self._grace, self._cut_short)
        await super().shutdown(sockets)
        deadline.cancel()

    def _cut_short(self) -> None:
        for request in self.server_state.tasks:
            request.cancel()


def create_server(config: Config, *, warm: bool = False) -> uvicorn.Server:
    protocol: Any = partial(Connection, Connections(room_for(config.max_connections)))
    return _Server(
        uvicorn.Config(
            create_app(config, warm=warm),
            loop="asyncio",
            http=protocol,
            backlog=_ACCEPTED_AT_ONCE,
            log_config=None,
            access_log=False,  # its lines would hold voices' names; Recorder writes ours
            server_header=False,
            log_level="warning",  # its lines on a socket would hold the query, and so a key
            ws="websockets-sansio",
            ws_max_size=MAX_FRAME_BYTES,
            ws_per_message_deflate=False,  # it would take far longer than all else that is done to the audio
            ws_ping_timeout=None,  # LiveKit answers no ping between turns
            timeout_graceful_shutdown=math.ceil(config.grace) + 1,
        ),
        config.grace,
    )


def listen(host: str, port: int) -> socket.socket:
    check_range("port", port, (0, 65_535), whole=True)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"The gateway cannot listen on {join_address(host, port)}: {error.strerror}") from error
    # Connections inherit this. Without it, the first audio waits 40 ms for the headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
