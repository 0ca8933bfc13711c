"""An OTLP receiver on loopback, over HTTP and gRPC, that keeps the spans that it is sent."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


@dataclass
class Received:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    start: float
    seconds: float
    attributes: dict
    failed: bool


def _values(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.raw, self.endpoints = [], b"", {}

    def variables(self, protocol="http/protobuf"):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoints[protocol],
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def children(self, parent):
        return sorted((span for span in self.spans if span.parent == parent.id), key=lambda span: span.start)

    def Export(self, request, context):
        self.raw += request.SerializeToString()
        self.spans += [
            Received(
                _values(source.resource.attributes)["service.name"],
                span.name,
                *(each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)),
                span.start_time_unix_nano / 1e9,
                (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
                _values(span.attributes),
                span.status.code == span.status.STATUS_CODE_ERROR,
            )
            for source in request.resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]
        return trace_service_pb2.ExportTraceServiceResponse()


@contextmanager
def collector():
    kept = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            kept.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    over_grpc = grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(kept, over_grpc)
    kept.endpoints["grpc"] = f"http://127.0.0.1:{over_grpc.add_insecure_port('127.0.0.1:0')}"
    over_grpc.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as over_http:
        kept.endpoints["http/protobuf"] = f"http://127.0.0.1:{over_http.server_port}"
        threading.Thread(target=over_http.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield kept
        finally:
            over_http.shutdown()
            over_grpc.stop(None).wait()
