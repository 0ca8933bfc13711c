"""Prometheus metrics and the access log. Neither holds anything that a client wrote."""

import logging
import time
import uuid

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from f5serve.gateway.errors import HUNG_UP, api_error

log = logging.getLogger(__name__)

_POLLED = ("/health", "/ready", "/metrics")
_FIRST_AUDIO_BUCKETS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        prefix = "f5serve_gateway_"
        self.requests = Counter(prefix + "requests", "HTTP requests", ["route", "status"], registry=self.registry)
        self.failures = Counter(
            prefix + "speech_failures", "Speech cut short or refused", ["model", "cause"], registry=self.registry
        )
        self.first_audio = Histogram(
            prefix + "first_audio_seconds",
            "From a streamed request's arrival to its first audio",
            ["model"],
            buckets=_FIRST_AUDIO_BUCKETS,
            registry=self.registry,
        )
        self.audio = Counter(prefix + "audio_seconds", "Speech sent", ["model"], registry=self.registry)
        self.open_streams = Gauge(prefix + "open_streams", "Speech under way", ["model"], registry=self.registry)


class Recorder:
    """ASGI middleware that counts and logs requests by route pattern, since a path may hold a voice's name."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        arrived = scope.setdefault("state", {})["arrived"] = time.perf_counter()
        status = HUNG_UP
        request_id = f"req_{uuid.uuid4().hex}"  # OpenAI's clients show it, and LiveKit warns without one

        async def send_and_note(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = request_id
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            if status != HUNG_UP:
                raise
            await api_error(error).response()(scope, receive, send_and_note)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")
            self._metrics.requests.labels(route, status).inc()
            if route not in _POLLED:
                milliseconds = 1000 * (time.perf_counter() - arrived)
                log.info("%s %s %d %.0f ms %s", scope["method"], route, status, milliseconds, request_id)
