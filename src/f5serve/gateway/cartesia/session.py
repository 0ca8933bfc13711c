"""One socket: hand each message to its context, within the limits, and say how each context ends."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
from cachetools import FIFOCache
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocket, WebSocketDisconnect

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_STREAMED_CHARACTERS
from f5serve.gateway.body import PLAIN_KB
from f5serve.gateway.cartesia.context import Context
from f5serve.gateway.cartesia.messages import Message, glance_at, parse_message
from f5serve.gateway.cartesia.sender import Peer, done_message, error_message
from f5serve.gateway.connections import SocketState
from f5serve.gateway.errors import ApiError
from f5serve.gateway.recorder import RequestRecord
from f5serve.gateway.services import Services
from f5serve.gateway.speech_request import SMALL_BODY_BYTES

MAX_CONTEXTS = 32  # open on one socket
IDLE_SECONDS = 600.0  # with no context. LiveKit uses a socket again after up to 300 s, without checking it

_PARTING_SECONDS = 0.5
_NORMAL, _RESTARTING = 1000, (1012, "The gateway is stopping")  # close codes


class _Open(NamedTuple):
    context: Context
    task: asyncio.Task[None]
    free_place: Callable[[], None]


class Session:
    def __init__(self, socket: WebSocket, services: Services) -> None:
        self._socket, self._services, self._caller = socket, services, socket.state.record.caller
        self._state: SocketState = socket.scope["state"].get("socket") or SocketState()
        self._peer = Peer(self._send, socket.headers.get("user-agent", ""), self._state.stopping)
        self._open: dict[str, _Open] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # each outlasts its context by the last message
        # The error of each whose text is still coming. That is dropped, or a reply would be spoken without its start.
        self._failed: FIFOCache[str, str] = FIFOCache(2 * MAX_CONTEXTS)
        self._active_at = time.monotonic()

    async def run(self) -> None:
        await self._socket.accept()
        parts = [asyncio.create_task(self._read()), asyncio.create_task(self._close_when_idle())]
        try:
            ended, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        except asyncio.CancelledError:
            if not self._state.stopping.is_set():
                raise
            with anyio.move_on_after(_PARTING_SECONDS):
                await self._part()
        finally:
            for id in list(self._open):
                self._stop(id, ClientDisconnect())
            for task in (*parts, *self._tasks):
                task.cancel()

    async def _part(self) -> None:
        """The gateway's time to stop has run out."""
        error = ApiError(503, "The gateway stopped before the context had finished", "unavailable")
        for answer in [error_message(id, self._stop(id, error)) for id in list(self._open)]:
            await self._send(answer)
        await self._close_socket(*_RESTARTING)

    async def _read(self) -> None:
        while (frame := await self._socket.receive())["type"] == "websocket.receive":
            self._active_at, message = time.monotonic(), None
            data = frame.get("bytes") or (frame.get("text") or "").encode()
            try:
                message = await self._parse(data)
                await self._take(message)
            except Exception as error:
                id, continues = (message.context_id, bool(message.continues)) if message else glance_at(data)
                await self._refuse(id, continues, error)

    async def _parse(self, data: bytes) -> Message:
        if len(data) > PLAIN_KB << 10:
            raise ApiError(413, f"The message is larger than the limit of {PLAIN_KB} kB", "too_large")
        if len(data) > SMALL_BODY_BYTES:
            return await self._services.lanes.run(self._caller.owner, "clip", parse_message, data)
        return parse_message(data)

    async def _take(self, message: Message) -> None:
        if message.context_id is None:
            if message.cancel or message.continues:
                raise InputError("context_id is required, to cancel a context or to continue it")
            message.context_id = uuid.uuid4().hex
        id = message.context_id
        failed = self._failed.pop(id, None)
        if message.cancel:
            if id in self._open:
                self._stop(id, ClientDisconnect())
        elif failed:
            if message.continues:
                self._failed[id] = failed
            else:
                await self._send(failed)  # so that nobody waits for `done`
        else:
            self._check_room(len(message.transcript or ""))
            (self._open[id].context if id in self._open else self._begin(id, message)).add(message)

    def _check_room(self, added: int) -> None:
        length = added + sum(each.context.transcript.length for each in self._open.values())
        if length > MAX_STREAMED_CHARACTERS:
            cause = f"would hold {length:,} characters, and the limit is {MAX_STREAMED_CHARACTERS:,}"
            raise ApiError(413, f"The socket's open contexts {cause}", "too_large")

    def _begin(self, id: str, first: Message) -> Context:
        if self._state.stopping.is_set():
            raise ApiError(503, "The gateway is stopping. Connect again", "unavailable")
        if len(self._open) >= MAX_CONTEXTS:
            cause = f"The socket has reached its limit of {MAX_CONTEXTS} open contexts"
            raise ApiError(429, cause, "concurrency_limit")
        context = Context(id, first, self._record(id), self._services)
        free_place = self._services.places.take(self._caller.owner)
        self._open[id] = _Open(context, task := asyncio.create_task(self._speak(context)), free_place)
        self._state.is_at_work = True
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return context

    async def _speak(self, context: Context) -> None:
        """Its place is free before the client can see its end."""
        try:
            await context.speak(self._peer)
            ending = done_message(context.id)
        except Exception as error:
            ending = error_message(context.id, context.record.explain(error))
            if not context.transcript.has_ended:
                self._failed[context.id] = ending
        self._close(context.id)
        await self._send(ending)

    async def _refuse(self, id: str | None, continues: bool, error: Exception) -> None:
        if id is not None and id in self._open:
            answer = error_message(id, self._stop(id, error))
        else:
            answer = error_message(id, (record := self._record(id)).explain(error))
            self._note(record)
        if id is not None and continues:
            self._failed[id] = answer
        elif id is not None:
            self._failed.pop(id, None)
        await self._send(answer)

    def _stop(self, id: str, error: Exception) -> ApiError:
        context, task, _ = self._open[id]
        explained = context.record.explain(error)
        task.cancel()
        self._close(id)
        return explained

    def _close(self, id: str) -> None:
        context, _, free_place = self._open.pop(id)
        free_place()
        self._note(context.record)
        self._state.is_at_work, self._active_at = bool(self._open), time.monotonic()

    def _record(self, id: str | None) -> RequestRecord:
        record = self._services.records.open(id or "", self._socket.headers)
        record.caller = self._caller
        return record

    def _note(self, record: RequestRecord) -> None:
        status = record.error.status_code if record.error else 200
        self._services.records.close(record, "CONTEXT", self._socket.scope["path"], status)

    async def _close_when_idle(self) -> None:
        stopping = self._state.stopping
        while self._tasks or not (stopping.is_set() or time.monotonic() >= self._active_at + IDLE_SECONDS):
            if self._tasks:
                await asyncio.wait(self._tasks)
            else:
                with anyio.move_on_after(self._active_at + IDLE_SECONDS - time.monotonic()):
                    await stopping.wait()
        idle = _NORMAL, f"The socket was idle for {IDLE_SECONDS:g} s, which is the limit"
        await self._close_socket(*(_RESTARTING if stopping.is_set() else idle))

    async def _close_socket(self, code: int, reason: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(code, reason)

    async def _send(self, text: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # it has closed, and `_read` is about to learn that
            await self._socket.send_text(text)
