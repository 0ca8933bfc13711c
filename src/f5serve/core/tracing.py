"""Spans for the work on a request. These do nothing; `open_tracer` gives OpenTelemetry's where they are asked for."""

import logging
import os
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from f5serve.core.errors import SetupError, cause_of
from f5serve.core.extras import needs_extra

log = logging.getLogger(__name__)

Attributes = Mapping[str, str | int | float | bool | None]  # those that are None are left out
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Span:
    """It must hold no text, audio or voice name, nor an error's message, which may quote them. Thread-safe."""

    trace_id: str | None = None

    def call(self, name: str) -> "Span":
        """Start a child that waits for another process."""
        return self

    def stage(self, name: str, seconds: float) -> None:
        """Add a child that took `seconds`, and has just ended."""

    def carrier(self) -> dict[str, str]:
        """`traceparent` and its kin, through which another process continues this span."""
        return {}

    def end(self, attributes: Attributes, *, failure: str | None = None, name: str | None = None) -> None:
        """`failure` is an error's cause, and `name` replaces the one that the span began with."""


class Tracer:
    def request(self, name: str, carrier: Mapping[str, Any]) -> Span:
        """Start the span of an incoming request. `carrier` is its headers or parameters."""
        return Span()

    def flush(self) -> None:
        """Send the spans that wait."""

    def close(self) -> None:
        """Flush, and send no more."""


def end_span(span: Span, ended: Future[Any], **named: str | int | None) -> None:
    """End it as the future ended."""
    error = None if ended.cancelled() else ended.exception()
    attributes = {f"f5serve.{name}": value for name, value in {**named, "cancelled": ended.cancelled()}.items()}
    span.end(attributes, failure=cause_of(error) if error else None)


def open_tracer(service: str) -> Tracer:
    """A cluster may set the variables for every pod, so a missing extra is only warned of."""
    exporter = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none")
    if exporter.lower() == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return Tracer()
    try:
        with needs_extra("tracing", "Tracing"):
            from f5serve.core.telemetry import OpenTracer

            return OpenTracer(service, exporter.lower())
    except SetupError as error:
        log.warning("OTEL_ variables are set, but no trace will be sent. %s", error)
        return Tracer()
