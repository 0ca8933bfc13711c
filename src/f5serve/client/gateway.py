"""A gateway's client, for a caller that has an API key and no way to Triton's own ports."""

import asyncio
import base64
import json
import logging
import math
import time
from asyncio import sleep
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from typing import Any, TypeVar
from weakref import WeakSet

import aiohttp
import numpy as np

from f5serve.audio.decode import decode
from f5serve.audio.reference import reference_key
from f5serve.audio.speech import Speech
from f5serve.client.gateway_errors import (
    CONNECTION_ERRORS,
    ClipForgottenError,
    NoGatewayError,
    TryAgainError,
    connection_error,
    reply_error,
)
from f5serve.client.job_protocol import CHUNK_PATH, CLIP_ID, MODEL_PATH, VOICE_PATH, clip_fields
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.event_loop import iterate, spawn
from f5serve.core.options import Options

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE = 10.0  # seconds for a gateway, or its Triton, to come back. One that is only busy is waited for without end
_SPEECH_PATH = "/v1/audio/speech"
_QUERY = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)
_SPEECH = aiohttp.ClientTimeout(sock_connect=10, sock_read=600)  # bulk work may wait long behind live work
_WHOLE = aiohttp.ClientTimeout(sock_connect=10)  # two hours of speech come in one piece


class GatewayClient:
    """Building it asks the gateway for `model`, or else for that of `voice`, or else for its default. Thread-safe.

    Cancelling a future, or closing a stream, hangs up, and so cancels the work. No redirect is followed, and no proxy
    is used, so that the key goes nowhere but to `url`.
    """

    def __init__(
        self, url: str, api_key: str | None = None, model: str | None = None, voice: str | None = None
    ) -> None:
        self._url, self._key = url, api_key
        self._clip_ids: dict[str, str] = {}  # by reference key, of the clips that the gateway has at hand
        self._calls: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._has_answered = self._has_waited = False
        self._session = spawn(self._open()).result()
        try:
            served = spawn(self._get(MODEL_PATH, "description", model=model or "", voice=voice or "")).result()
            if model and model.casefold() != served["id"].casefold():
                raise InputError(f"The gateway at {url} has no model {model!r:.80}. {url}/v1/models lists its models")
        except BaseException:
            self.close()
            raise
        self._model: str = served["id"]
        self.description: dict[str, Any] = served["description"]
        self.replicas: int = served["replicas"]
        self._places = asyncio.Semaphore(limit) if (limit := served["max_concurrent"]) else nullcontext()

    def voice(self, name: str) -> tuple[Clip, Options]:
        """A stored voice that this key may see: its clip, and its defaults."""
        voice = spawn(self._get(VOICE_PATH, "reference_audio", name=name)).result()
        clip = Clip(*decode(base64.b64decode(voice["reference_audio"])), voice["reference_text"])
        return clip, Options(**voice["options"])

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        """The samples of one chunk, as Triton gives them. The clip is sent only until the gateway has it."""
        return spawn(self._synthesize(clip, chunk))

    def speak(self, text: str, clip: Clip, options: Options, *, streaming: bool) -> Generator[Speech, None, None]:
        """A text that the gateway reads and splits. A stream that is cut short raises."""
        fields = {"input": text, "response_format": "f32le", "stream": streaming, **clip_fields(clip)}
        return iterate(self._pieces(fields, options.seeded(), _SPEECH if streaming else _WHOLE))

    def close(self) -> None:
        """Cancel every call in flight."""
        spawn(self._close()).result()

    async def _open(self) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        # The gateway closes a connection that has been idle for long, and a call must not race with that.
        return aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2))

    async def _close(self) -> None:
        for call in self._calls:
            call.cancel()
        await self._session.close()

    def _note_call(self) -> None:
        """So that `close` cancels it."""
        if task := asyncio.current_task():
            self._calls.add(task)

    async def _get(self, path: str, expected: str, **query: str) -> dict[str, Any]:
        async def fetch() -> dict[str, Any]:
            async with await self._request("GET", path, _QUERY, params=query) as reply:
                with suppress(ValueError):
                    if isinstance(found := json.loads(await reply.read()), dict) and expected in found:
                        return found
                raise self._stranger()

        self._note_call()
        return await self._patiently(fetch)

    async def _synthesize(self, clip: Clip, chunk: Chunk) -> np.ndarray:
        key, fields = reference_key(clip), {"input": chunk.text, "model": self._model, **chunk.options.given()}

        async def ask(voice: dict[str, str]) -> np.ndarray:
            async with await self._request("POST", CHUNK_PATH, _SPEECH, json=fields | voice) as reply:
                self._clip_ids[key] = self._header(reply, CLIP_ID)
                return np.frombuffer(await reply.read(), "<f4").copy()

        async def make() -> np.ndarray:
            if clip_id := self._clip_ids.get(key):
                with suppress(ClipForgottenError):
                    return await ask({"reference_id": clip_id, "reference_text": clip.transcript})
            return await ask(clip_fields(clip))

        self._note_call()
        async with self._places:
            return await self._patiently(make)

    async def _pieces(
        self, fields: dict[str, Any], options: Options, timeout: aiohttp.ClientTimeout
    ) -> AsyncGenerator[Speech, None]:
        self._note_call()
        fields |= {"model": self._model, **options.given()}
        async with await self._patiently(lambda: self._request("POST", _SPEECH_PATH, timeout, json=fields)) as reply:
            rate, held = int(self._header(reply, "X-Sample-Rate")), b""
            try:
                async for data in reply.content.iter_any():
                    held += data
                    if whole := len(held) // 4:
                        yield Speech(np.frombuffer(held, "<f4", whole).copy(), options.seed or 0, rate)
                        held = held[4 * whole :]
            except CONNECTION_ERRORS as error:
                raise connection_error(self._url, error) from None

    async def _request(
        self, method: str, path: str, timeout: aiohttp.ClientTimeout, **content: Any
    ) -> aiohttp.ClientResponse:
        reply = await self._session.request(method, self._url + path, allow_redirects=False, timeout=timeout, **content)
        self._has_answered = True
        if reply.status == 200:
            return reply
        async with reply:
            raise await reply_error(self._url, reply, self._key)

    def _header(self, reply: aiohttp.ClientResponse, name: str) -> str:
        if name not in reply.headers:
            raise self._stranger()
        return reply.headers[name]

    def _stranger(self) -> NoGatewayError:
        return NoGatewayError(
            f"{self._url} answers, but not as an f5serve gateway. Check the URL's path, and any proxy"
        )

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """A gateway that has never answered is not waited for: its address is more likely wrong."""
        give_up = math.inf
        while True:
            try:
                return await call()
            except CONNECTION_ERRORS as lost:
                error = connection_error(self._url, lost)
            except TryAgainError as refusal:
                error = refusal
            give_up = math.inf if error.is_busy else min(give_up, time.monotonic() + PATIENCE)
            if not self._has_answered or time.monotonic() >= give_up:
                raise error
            if not self._has_waited:
                self._has_waited = True
                log.info("%s. Waiting", error)
            await sleep(error.wait)
