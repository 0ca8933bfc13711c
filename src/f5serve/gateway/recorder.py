"""What is noted of each request: its line in the log, its span and its count. None holds text, audio or a voice."""

import asyncio
import logging
import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from f5serve.core.errors import F5ServeError
from f5serve.core.logs import WELL_FORMED_ID, fields
from f5serve.core.tracing import Span, Tracer
from f5serve.gateway.errors import HUNG_UP, METHODS, ApiError, api_error
from f5serve.gateway.keys import Caller
from f5serve.gateway.metrics import GatewayMetrics

log = logging.getLogger(__name__)

_POLLED = ("/health", "/ready", "/metrics")
_OPENINGS = ("http.response.start", "websocket.http.response.start", "websocket.accept")


@dataclass
class RequestRecord:
    """In `scope["state"]["record"]`, where the guard and the routes add to it."""

    id: str
    span: Span
    arrived: float = field(default_factory=time.perf_counter)
    caller: Caller | None = None
    model: str | None = None
    characters: int | None = None
    first_audio: float | None = None  # seconds
    audio_seconds: float | None = None
    error: ApiError | None = None  # which may come after the status

    def elapsed(self) -> float:
        return time.perf_counter() - self.arrived

    def explain(self, error: BaseException) -> ApiError:
        """What to tell the client. A client's own mistakes are not logged, since their messages quote its text."""
        self.error = api_error(error, self.model)
        if self.error.status_code >= 500 and self.error is not error:
            if isinstance(error, F5ServeError):
                log.warning("A request failed (%s): %s", self.error.code, error, extra=fields(request_id=self.id))
            else:
                log.error("A request failed unexpectedly", exc_info=error, extra=fields(request_id=self.id))
        return self.error


class Records:
    def __init__(self, metrics: GatewayMetrics, tracer: Tracer) -> None:
        self._metrics = metrics
        self._tracer = tracer

    def open(self, given_id: str, headers: Headers | None) -> RequestRecord:
        """Without `headers`, it is not traced."""
        id = given_id if re.fullmatch(WELL_FORMED_ID, given_id) else f"req_{uuid.uuid4().hex}"
        return RequestRecord(id, Span() if headers is None else self._tracer.request("HTTP", headers))

    def close(self, record: RequestRecord, method: str, route: str, status: int) -> None:
        self._metrics.requests.labels(route, status).inc()
        own: dict[str, Any] = {
            "request_id": record.id,
            "key": record.caller and record.caller.name,
            "model": record.model,
            "characters": record.characters,
            "first_audio_ms": record.first_audio and round(1000 * record.first_audio, 1),
            "audio_seconds": record.audio_seconds and round(record.audio_seconds, 2),
            "cause": record.error and record.error.code,
        }
        is_fault = (record.error.status_code if record.error else status) >= 500
        http: dict[str, Any] = {"http.request.method": method, "http.route": route, "http.response.status_code": status}
        record.span.end(
            http | {f"f5serve.{name}": value for name, value in own.items()},
            failure=own["cause"] or str(status) if is_fault else None,
            name=f"{method} {route}",
        )
        line = {"method": method, "route": route, "status": status, "ms": round(1000 * record.elapsed()), **own}
        log.log(
            logging.DEBUG if route in _POLLED else logging.WARNING if is_fault else logging.INFO,
            "%(method)s %(route)s %(status)s %(ms)s ms request_id=%(request_id)s",
            line,
            extra=fields(**line, trace_id=record.span.trace_id),
        )


class Recorder:
    """ASGI middleware. It names a request by its route's pattern, since a path may hold a voice's name."""

    def __init__(self, app: ASGIApp, records: Records) -> None:
        self._app = app
        self._records = records

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, status = Headers(scope=scope), HUNG_UP
        record = self._records.open(headers.get("x-request-id", ""), None if scope["path"] in _POLLED else headers)
        scope.setdefault("state", {})["record"] = record

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] in _OPENINGS:
                status = message.get("status", 101)
                # OpenAI's clients show the id, and LiveKit warns without one.
                MutableHeaders(scope=message)["X-Request-Id"] = record.id
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            if status != HUNG_UP:
                raise
            await record.explain(error).response()(scope, receive, send_and_note)
        except asyncio.CancelledError:  # the grace has run out. uvicorn breaks off an unfinished response
            cut_short = record.explain(
                ApiError(503, "The gateway stopped before the request had finished", "unavailable")
            )
            if status == HUNG_UP:
                await cut_short.response()(scope, receive, send_and_note)
        finally:
            method, route = scope.get("method", "GET"), getattr(scope.get("route"), "path_format", "other")
            self._records.close(record, method if method in METHODS else "OTHER", route, status)
