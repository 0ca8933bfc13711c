"""Listen, serve, and on SIGTERM finish what has been accepted."""

import gc
import ipaddress
import logging
import math
import signal
import socket

import uvicorn

from f5serve.audio.encode import Encoder
from f5serve.client.address import join_address
from f5serve.core.errors import SetupError
from f5serve.core.options import check_range
from f5serve.gateway.app import create_app
from f5serve.gateway.config import Config

log = logging.getLogger(__name__)

_KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60, so that it never reuses a closing connection


def run(config: Config, host: str, port: int) -> None:
    with listen(host, port) as listener:
        if not config.keys and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            log.warning("The gateway has no API keys, so anyone who can reach it may use it and change its voices")
        server = create_server(config)
        Encoder("mp3")  # loads FFmpeg, for which the first request would wait
        gc.freeze()  # a full collection stops the event loop, and most of what it would visit is imported code
        # Once drained, uvicorn raises the signal again for the handler that it found, which must not kill us.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        log.info("The gateway listens on http://%s", join_address(host, listener.getsockname()[1]))
        server.run([listener])


def create_server(config: Config) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            create_app(config),
            log_config=None,
            access_log=False,  # its lines would hold voices' names; Recorder writes ours
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=math.ceil(config.grace),
        )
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
