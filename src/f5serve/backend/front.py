"""What the two models that clients call have in common: read a request, hand it on, and count how it ends."""

import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from f5serve.backend import capacity, journal, wire
from f5serve.backend.allowance import Allowance
from f5serve.backend.door import Door
from f5serve.backend.intake import Intake
from f5serve.backend.metrics import Metrics
from f5serve.backend.parameters import REFERENCE_RATE, whole_number
from f5serve.backend.process import ModelProcess
from f5serve.backend.replies import Replies, Reply
from f5serve.client import protocol
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, UnavailableError, cause_of
from f5serve.core.fields import check_range
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.core.tracing import Span, end_span, open_tracer
from f5serve.text.pace import Pace

_FAILURES = ("input", "internal", "out_of_memory", "non_finite")


@dataclass(frozen=True)
class Request:
    text: str
    clip: Clip
    options: Options
    chunk: Chunk | None  # if it is one chunk of a stream, and not a whole text
    direct: bool  # from a client, and not from the stream model
    span: Span

    def expected_seconds(self, pace: Pace) -> float:
        """Of speech, judged before the text is planned."""
        return self.options.duration or pace.frames_for(self.text) / limits.FRAME_RATE / self.options.speed


class FrontModel(ModelProcess):
    """`execute` returns at once. It refuses a request, or leaves its clip and text to the intake threads."""

    kinds: tuple[str, ...]  # of request, as the metrics label them

    def load(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        self._rate = whole_number(parameters, REFERENCE_RATE, limits.SAMPLE_RATE)
        check_range(REFERENCE_RATE, self._rate, limits.SAMPLE_RATES, whole=True)
        self._defaults = settings.defaults()
        self.metrics, self.replies = Metrics(), Replies()
        self._door, self._intake = Door(self.places(settings)), Intake()
        self._inputs = Allowance("The inputs of large requests", capacity.INPUTS_MB, capacity.SMALL_INPUTS_MB)
        self._tracer = open_tracer("f5serve-triton")
        for kind in self.kinds:
            self.metrics.declare(["request_seconds", "cancellations_total"], kind=kind)
            for cause in (*_FAILURES, *journal.REFUSALS):
                self.metrics.declare([_counter(cause)], kind=kind, cause=cause)
        self.open(settings, parameters)
        self.metrics.start()

    def commands(self) -> dict[str, Callable[[], None]]:
        return {"warm": self.warm, "drain": self._door.drain, "finish": self._finish}

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            reply = Reply(request)
            self.attempt(reply, partial(self._take, request, reply))

    def finalize(self) -> None:
        super().finalize()
        self.replies.close(UnavailableError("The server has stopped"))
        self.metrics.close()
        self._tracer.close()

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        raise NotImplementedError

    def warm(self) -> None:
        """Make the BLS call that this model relies on, which is not possible while models load."""
        raise NotImplementedError

    def places(self, settings: Settings) -> int:
        """How many requests it takes at once."""
        return settings.max_queue

    def cancel_stream(self, stream: str) -> None:
        """Drop the chunks of a stream, if this model takes chunks."""

    def kind_of(self, parameters: Mapping[str, Any]) -> str:
        return self.kinds[0]

    def begin(self, request: Request, reply: Reply) -> None:
        """Start the work, and see to it that `reply` ends. Whatever this raises is the reply."""
        raise NotImplementedError

    def attempt(self, reply: Reply, work: Callable[[], None]) -> None:
        """An error that escaped would leave its client waiting for ever."""
        try:
            work()
        except Exception as error:
            reply.fail(error)
            error.__traceback__ = None  # its frames hold the clip, in a cycle that only a collection would free

    def _finish(self) -> None:
        self.replies.wait_until_quiet()
        self._tracer.flush()  # Triton may exit without finalizing a model whose stream is still unread

    def _take(self, incoming: Any, reply: Reply) -> None:
        try:
            parameters = wire.parameters(incoming)
        except InputError:
            self._account_for(incoming, {}, reply)
            raise
        if protocol.CANCEL_CALL in parameters or protocol.CANCEL_STREAM in parameters:
            self._cancel(parameters, reply)
            return
        span, direct = self._account_for(incoming, parameters, reply), wire.is_direct(parameters)
        tensors = {tensor.name(): tensor.as_numpy() for tensor in incoming.inputs()}
        text, clip, options = protocol.read_request(tensors, self._rate)
        chunk = protocol.read_chunk(text, options, parameters) if self.kind_of(parameters) == "chunk" else None
        self._door.enter(chunk or Chunk(text, options, uuid.uuid4().hex, 0, 0.0), reply.closing)
        self._inputs.hold(protocol.request_bytes(tensors), reply.closing)
        self.replies.add(reply, cancellable=direct)
        if protocol.CALL_ID in parameters:
            self.replies.name(reply, parameters[protocol.CALL_ID])
        options = self._defaults.fill(options).seeded()
        request = Request(text, clip, options, chunk and replace(chunk, options=options), direct, span)
        begin = partial(self.attempt, reply, partial(self.begin, request, reply))
        self._intake.submit(text, options, begin, is_chunk=chunk is not None, until=reply.closing)

    def _cancel(self, parameters: Mapping[str, Any], reply: Reply) -> None:
        """A cancellation needs no place and no thread, so that it gets through however full the model is."""
        if protocol.CANCEL_CALL in parameters:
            self.replies.cancel(parameters[protocol.CANCEL_CALL])
        else:
            self.cancel_stream(parameters[protocol.CANCEL_STREAM])
        reply.send(np.zeros(0, np.float32), Options(seed=0), final=True)

    def _account_for(self, incoming: Any, parameters: Mapping[str, Any], reply: Reply) -> Span:
        """Start its span, and see to it that its end is traced, counted and logged."""
        kind = self.kind_of(parameters)
        request_id = journal.request_id(parameters.get(protocol.REQUEST_ID), wire.request_id(incoming))
        # An HTTP header arrives as a parameter, in the case that its sender chose.
        span = self._tracer.request(self.name, {name.lower(): value for name, value in parameters.items()})
        direct, arrived = wire.is_direct(parameters), reply.arrived

        def note(ended: Future[None]) -> None:
            named = {"request_id": request_id, "model": self.name, "kind": kind}
            end_span(span, ended, **named)
            if direct:
                self._count(kind, arrived, ended)
                if not ended.cancelled() and (error := ended.exception()):
                    journal.note(error, **named, trace_id=span.trace_id)

        reply.ended.add_done_callback(note)
        return span

    def _count(self, kind: str, arrived: float, ended: Future[None]) -> None:
        if ended.cancelled():
            self.metrics.note("cancellations_total", kind=kind)
        elif error := ended.exception():
            cause = cause_of(error)
            self.metrics.note(_counter(cause), kind=kind, cause=cause)
        else:
            self.metrics.note("request_seconds", time.monotonic() - arrived, kind=kind)


def _counter(cause: str) -> str:
    return "refusals_total" if cause in journal.REFUSALS else "failures_total"
