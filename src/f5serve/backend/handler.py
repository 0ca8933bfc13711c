"""What the two models that clients call have in common: admit a request, answer it in a coroutine, and end it."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from f5serve.backend import call_log, capacity, wire
from f5serve.backend.call_limiter import CallLimiter
from f5serve.backend.calls import Call, OpenCalls, PartedReply, Reply
from f5serve.backend.metrics import Metrics
from f5serve.backend.parameters import REFERENCE_RATE, read_value
from f5serve.backend.pools import Pools
from f5serve.backend.process import ModelProcess
from f5serve.client import protocol
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, UnavailableError, cause_of
from f5serve.core.event_loop import spawn
from f5serve.core.fields import check_range
from f5serve.core.futures import when_done
from f5serve.core.memory_budget import MemoryBudget
from f5serve.core.settings import Settings
from f5serve.core.tracing import Span, end_span, open_tracer
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.levels import clip_loudness
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.stream import AudioStream, Piece, Synthesize, planned
from f5serve.text.pace import Pace

Pieces = AsyncGenerator[Piece, None]
_QUICK_SEND_BYTES = 2 * 2**20
_FAILURES = ("input", "internal", "out_of_memory", "non_finite", "language_model")


class RequestHandler(ModelProcess):
    """Triton's thread admits or refuses a request, a pool's thread runs `begin`, and the event loop sends the audio.

    Admission is not left to the loop, since Triton would then hand over requests faster than they are refused.
    """

    kinds: tuple[str, ...]  # of request, as the metrics label them
    info: ModelInfo  # set by `open`

    def load(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        self._reference_rate = read_value(parameters, REFERENCE_RATE, int, protocol.DEFAULT_REFERENCE_RATE)
        check_range(REFERENCE_RATE, self._reference_rate, limits.SAMPLE_RATES, whole=True)
        self.metrics, self.calls, self.pools = Metrics(), OpenCalls(), Pools()
        self._limiter = CallLimiter(self.places(settings))
        self._inputs = MemoryBudget("The inputs of large requests", capacity.INPUTS_MB, capacity.SMALL_INPUTS_MB)
        self._senders = ThreadPoolExecutor(capacity.SPARE_CALLS, "f5serve-send")
        self._tracer = open_tracer("f5serve-triton")
        for kind in self.kinds:
            self.metrics.declare(["request_seconds", "cancellations_total"], kind=kind)
            for cause in (*_FAILURES, *call_log.REFUSALS):
                self.metrics.declare([_counter(cause)], kind=kind, cause=cause)
        self.open(settings, parameters)
        self.metrics.start()

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        raise NotImplementedError

    def warm(self) -> None:
        """Make the BLS call that this model relies on, which is not possible while models load."""
        raise NotImplementedError

    def places(self, settings: Settings) -> int:
        """How many requests it takes at once."""
        return settings.max_queue

    def has_voice(self, clip: Clip) -> bool:
        """Whether `begin` would be quick with this clip. It runs on Triton's thread, so it must be quick itself."""
        return True

    def commands(self) -> dict[str, Callable[[], None]]:
        return {"warm": self.warm, "drain": self._limiter.drain, "finish": self._finish}

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            reply = Reply(request)
            try:
                self._receive(request, reply)
            except Exception as error:  # one that escaped would leave its client waiting for ever
                reply.fail(error)

    def _receive(self, request: Any, reply: Reply) -> None:
        try:
            parameters = wire.parameters(request)
        except InputError:
            self._account_for(request, {}, reply)
            raise
        if protocol.CANCEL_CALL in parameters:  # it needs no place and no thread, so it passes however full the model
            self.calls.cancel(parameters[protocol.CANCEL_CALL])
            reply.send({}, final=True)
        elif protocol.CONTINUE_CALL in parameters:  # likewise, since its chunk holds the place
            self.calls.follow(parameters[protocol.CONTINUE_CALL], reply)
        elif (
            parameters.get(protocol.IN_PARTS) is True
            and protocol.STREAM_ID in parameters
            and reply.wants(protocol.MORE)
        ):
            self._take(request, parameters, PartedReply(reply))
        else:
            self._take(request, parameters, reply)

    def _take(self, request: Any, parameters: Mapping[str, Any], reply: Reply | PartedReply) -> None:
        try:
            call = self._admit(request, parameters, reply)
            begun = self.pools.prepare(call, partial(self.begin, call), has_voice=self.has_voice(call.clip))
            self.calls.add(call, spawn(self._serve(call, begun)), parameters.get(protocol.CALL_ID))
        except Exception as error:
            reply.fail(error)

    def _admit(self, request: Any, parameters: Mapping[str, Any], reply: Reply | PartedReply) -> Call:
        span = self._account_for(request, parameters, reply)
        if isinstance(reply, PartedReply):
            self.calls.check_name(parameters.get(protocol.CALL_ID))
        tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        text, clip, options = protocol.read_request(tensors, self._reference_rate)
        options = self.info.options_for(options).seeded()
        chunk = protocol.read_chunk(text, options, parameters) if self._kind(parameters) == "chunk" else None
        self._limiter.admit(chunk or Chunk(text, options, stream=uuid.uuid4().hex), reply.closing)
        self._inputs.hold(protocol.request_bytes(tensors), reply.closing)
        return Call(text, clip, options, chunk, wire.is_direct(parameters), span, reply)

    async def _serve(self, call: Call, begun: Future[Any]) -> None:
        """A spawned task always starts before it can be cancelled, so every call gets its end from here."""
        try:
            await self.answer(call, await asyncio.wrap_future(begun))
        except (Exception, asyncio.CancelledError) as error:
            self._senders.submit(call.reply.fail, error)  # not awaited, so that no cancellation can stop it

    def begin(self, call: Call) -> Any:
        """Prepare the voice and start the first chunk, in one job, since each change of thread delays the audio."""
        raise NotImplementedError

    async def answer(self, call: Call, begun: Any) -> None:
        """Send the speech that `begin` returned. Whatever either raises is the reply."""
        raise NotImplementedError

    def plan(self, call: Call, pace: Pace, *, streaming: bool) -> Iterator[Chunk]:
        began = time.monotonic()
        chunks = plan_chunks(call.text, pace, call.options, self.info, streaming=streaming, between=call.check)
        call.span.stage("text", time.monotonic() - began)
        return chunks

    def start(self, call: Call, chunks: Iterator[Chunk], synthesize: Synthesize, *, streaming: bool) -> Pieces:
        rate, in_parts = self.info.sample_rate, self.info.streams_in_chunk
        stream = AudioStream(
            next(chunks),
            synthesize,
            rate,
            streaming=streaming,
            in_parts=in_parts,
            voice_loudness=lambda _: clip_loudness(call.clip),
        )
        when_done(call.reply.closing, lambda _: stream.close())  # the call may end before its pieces are read
        return stream.pieces(planned(chunks, partial(self.pools.plan_next, call)))

    def outputs(self, call: Call, samples: np.ndarray) -> dict[str, Any]:
        known = {"seed": call.options.seed, "steps": call.options.steps, protocol.OUTPUT_RATE: self.info.sample_rate}
        return {protocol.WAVEFORM: samples, **known, protocol.MORE: False}

    async def send(self, call: Call, samples: np.ndarray, *, final: bool) -> None:
        """A send waits for Triton to copy the audio, so a long one runs on a thread."""
        send = partial(call.reply.send, self.outputs(call, samples), final=final)
        if samples.nbytes <= _QUICK_SEND_BYTES:
            send()
        else:
            await asyncio.wrap_future(self._senders.submit(send))

    def finalize(self) -> None:
        super().finalize()
        self.calls.close(UnavailableError("The server has stopped"))
        self.metrics.close()
        self._tracer.close()

    def _finish(self) -> None:
        self.calls.wait_until_quiet()
        self._tracer.flush()  # Triton may exit without finalizing a model whose stream is still unread

    def _kind(self, parameters: Mapping[str, Any]) -> str:
        return "chunk" if protocol.STREAM_ID in parameters and "chunk" in self.kinds else self.kinds[0]

    def _account_for(self, request: Any, parameters: Mapping[str, Any], reply: Reply | PartedReply) -> Span:
        """Start its span, and see to it that its end is traced, counted and logged."""
        kind, direct, arrived = self._kind(parameters), wire.is_direct(parameters), reply.arrived
        request_id = call_log.request_id(parameters.get(protocol.REQUEST_ID), wire.request_id(request))
        named = {"request_id": request_id, "model": self.name, "kind": kind}
        # An HTTP header arrives as a parameter, in the case that its sender chose.
        span = self._tracer.request(self.name, {name.lower(): value for name, value in parameters.items()})

        def count(ended: Future[None]) -> None:
            if ended.cancelled():
                self.metrics.note("cancellations_total", kind=kind)
            elif error := ended.exception():
                self.metrics.note(_counter(cause_of(error)), kind=kind, cause=cause_of(error))
                call_log.note(error, **named, trace_id=span.trace_id)
            else:
                self.metrics.note("request_seconds", time.monotonic() - arrived, kind=kind)

        reply.ended.add_done_callback(lambda ended: end_span(span, ended, **named))
        if direct:
            reply.ended.add_done_callback(count)
        return span


def _counter(cause: str) -> str:
    return "refusals_total" if cause in call_log.REFUSALS else "failures_total"
