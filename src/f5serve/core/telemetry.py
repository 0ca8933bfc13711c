"""Tracing through OpenTelemetry's SDK, which reads the standard OTEL_ variables."""

import os
import time
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from f5serve import __version__
from f5serve.core.errors import SetupError
from f5serve.core.tracing import Attributes, Span, Tracer

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class OpenTracer(Tracer):
    """Its provider is not made the global one, or FastAPI would add spans whose paths hold voices' names."""

    def __init__(self, service: str, exporters: str) -> None:
        ours = Resource.create({"service.name": service, "service.version": __version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        for name in exporters.split(","):
            self._provider.add_span_processor(BatchSpanProcessor(_exporter(name.strip())))
        self._tracer = self._provider.get_tracer("f5serve", __version__)

    def request(self, name: str, carrier: Mapping[str, Any]) -> Span:
        known = propagate.get_global_textmap().fields - {"baggage"}  # which is the caller's own text, of any length
        parent = propagate.extract({key: str(carrier[key]) for key in known if key in carrier}, Context())
        return _OpenSpan(self._tracer, self._tracer.start_span(name, parent, trace.SpanKind.SERVER))

    def flush(self) -> None:
        self._provider.force_flush()

    def close(self) -> None:
        self._provider.shutdown()


class _OpenSpan(Span):
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._context = trace.set_span_in_context(span, Context())
        self.trace_id = trace.format_trace_id(span.get_span_context().trace_id)

    def call(self, name: str) -> Span:
        return _OpenSpan(self._tracer, self._tracer.start_span(name, self._context, trace.SpanKind.CLIENT))

    def stage(self, name: str, seconds: float) -> None:
        now = time.time_ns()
        self._tracer.start_span(name, self._context, start_time=now - round(seconds * 1e9)).end(now)

    def carrier(self) -> dict[str, str]:
        carrier: dict[str, str] = {}
        propagate.inject(carrier, self._context)
        return carrier

    def end(self, attributes: Attributes, *, failure: str | None = None, name: str | None = None) -> None:
        self._span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if name:
            self._span.update_name(name)
        if failure:
            self._span.set_attribute("error.type", failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        chosen = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if (protocol := chosen or "http/protobuf") not in _PROTOCOLS:
            raise SetupError(f"The OTLP protocol must be {' or '.join(_PROTOCOLS)}, not {protocol!r}")
        name = _PROTOCOLS[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise SetupError(f"No OpenTelemetry exporter named {name!r} is installed")
