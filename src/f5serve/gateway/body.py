"""A request's body, held to its size, its time and the memory budget while it is read."""

import time

import anyio
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from f5serve.client.job_protocol import CHUNK_PATH
from f5serve.core.errors import F5ServeError
from f5serve.core.memory_budget import Reserve
from f5serve.gateway.errors import ApiError, api_error

PLAIN_KB = 256  # of a body that can hold no audio
SILENCE_SECONDS = 20.0
SLOWEST_BYTES_A_SECOND = 1_000  # on average, once SILENCE_SECONDS have passed

_UPLOADS = ("/v1/audio/voices", "/v1/audio/transcriptions")


class Body:
    """Refuses at once a body whose stated length is too much. `receive` takes the place of the server's."""

    def __init__(self, scope: Scope, receive: Receive, max_upload_mb: int, reserve: Reserve) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        is_upload = path.startswith(_UPLOADS) and headers.get("content-type", "").lower().startswith("multipart/")
        if is_upload or path.startswith(("/v1/audio/speech", CHUNK_PATH)):
            self._most, self._limit = max_upload_mb << 20, f"{max_upload_mb} MB"
        else:
            self._most, self._limit = PLAIN_KB << 10, f"{PLAIN_KB} kB for a body that holds no audio file"
        self._receive, self._reserve = receive, reserve
        self._size, self._begun = 0, time.monotonic()
        stated = int(headers.get("content-length", 0))
        self._is_whole = not stated and "transfer-encoding" not in headers
        self._check(stated)

    async def receive(self) -> Message:
        if self._is_whole:  # only a hang-up is left to come
            return await self._receive()
        lead = self._begun + self._size / SLOWEST_BYTES_A_SECOND - time.monotonic()
        with anyio.move_on_after(SILENCE_SECONDS + min(0.0, lead)):
            message = await self._receive()
            self._is_whole = not message.get("more_body")
            self._size += len(message.get("body", b""))
            self._check(self._size)
            try:
                self._reserve(self._size)
            except F5ServeError as error:  # FastAPI would report any other kind as a form that cannot be parsed
                raise api_error(error) from None
            return message
        cause = f"paused for {SILENCE_SECONDS:g} s, or came at under {SLOWEST_BYTES_A_SECOND:,} bytes a second"
        raise ApiError(408, f"The request's body {cause}", "timeout", headers={"Connection": "close"})

    def _check(self, size: int) -> None:
        if size > self._most:
            raise ApiError(413, f"The request is larger than the limit of {self._limit}", "too_large")
