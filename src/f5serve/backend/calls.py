"""The calls that a model has yet to answer.

Triton crashes if a sender is polled after its final send, and the model does if it sends an output that was not
asked for. So senders are touched only here.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton_python_backend_utils as pb
from cachetools import FIFOCache

from f5serve.backend import wire
from f5serve.client import protocol
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError, UnavailableError
from f5serve.core.futures import when_done
from f5serve.core.options import Options
from f5serve.core.tracing import Span

log = logging.getLogger(__name__)

ABANDONED_SECONDS = 5.0  # for which a chunk in parts is kept while no call waits for it

_POLL_SECONDS = 0.04
_CANCELLED_KEPT = 8_192
_FAILED_KEPT = 1_024
_QUIET_SECONDS = 0.5  # a stream on the client's side may be between two chunks
_OUTPUTS = {**protocol.OUTPUTS, protocol.MORE: "INT32"}


class Reply:
    """One request's way back. Thread-safe; once it has ended, every call does nothing. Sending blocks."""

    def __init__(self, request: Any) -> None:
        self.arrived = time.monotonic()
        self.ended: Future[None] = Future()  # resolved, failed or cancelled, as the request was
        self.closing: Future[None] = Future()  # done before the caller can hear of the end, and send its next request
        self._sender = request.get_response_sender()
        self._wanted = request.requested_output_names()  # if the caller named none, all that the config has
        self._lock = threading.Lock()

    def wants(self, output: str) -> bool:
        return output in self._wanted

    def send(self, outputs: Mapping[str, Any] | None, *, final: bool) -> None:
        """With None, no response comes with the end."""
        tensors = {
            name: np.asarray(outputs[name], protocol.DTYPES[kind]).reshape(1, -1)
            for name, kind in _OUTPUTS.items()
            if outputs and name in self._wanted
        }
        if self._send(None if outputs is None else wire.response(tensors), final=final) and final:
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError):
            if self._send(wire.cancelled_response(), final=True):
                self.ended.cancel()
        elif self._send(wire.error_response(error), final=True):
            self.ended.set_exception(error)
        error.__traceback__ = None  # its frames hold the clip, in a cycle that only a collection would free

    def is_cancelled(self) -> bool:
        """Triton's own flag, which gRPC's cancellation sets."""
        with self._lock:
            return self._sender is not None and self._sender.is_cancelled()

    def _send(self, response: Any, *, final: bool) -> bool:
        """False if the reply had already ended."""
        with self._lock:
            if (sender := self._sender) is None:
                return False
            if final:
                self._sender = None
                self.closing.set_result(None)
            try:
                sender.send(response, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL if final else 0)
            except pb.TritonModelException as error:
                if not final:
                    raise
                log.error("A reply could not be sent: %s", error)
            return True


class PartedReply:
    """A chunk's way back in parts, which is like a `Reply` that lasts until the last part has been fetched.

    A model that is not decoupled answers a request only once. So the call's own request takes the first part, and each
    follow-up takes all that is new. Thread-safe.
    """

    def __init__(self, first: Reply) -> None:
        self.arrived = first.arrived
        self.ended: Future[None] = Future()
        self.closing: Future[None] = Future()
        self._lock = threading.Lock()
        self._waiting: Reply | None = first
        self._answered_at = first.arrived
        self._outputs: Mapping[str, Any] = {}
        self._unsent: list[np.ndarray] = []
        self._is_whole = self._is_over = False
        self.failure: F5ServeError | None = None  # that no call was there to hear

    def send(self, outputs: Mapping[str, Any] | None, *, final: bool) -> None:
        """The waveform holds only the samples that are new."""
        assert outputs
        with self._lock:
            if self._is_over:
                return
            self._unsent.append(outputs[protocol.WAVEFORM])
            self._outputs, self._is_whole = {**outputs, protocol.WAVEFORM: None}, final
        self._answer()

    def follow(self, reply: Reply) -> None:
        """Answer a follow-up, now or when there is something new."""
        with self._lock:
            if self._is_over:
                raise self.failure or _no_such_chunk()
            if self._waiting:
                raise InputError("Another call is waiting for this chunk's next part, and the limit is 1")
            self._waiting = reply
        self._answer()

    def fail(self, error: BaseException) -> None:
        is_cancelled = isinstance(error, asyncio.CancelledError)
        with self._lock:
            if self._is_over:
                return
            reply, self._waiting, self._is_over, self._unsent = self._waiting, None, True, []
            if not (reply or is_cancelled):  # a copy, since the error's causes hold their frames
                self.failure = protocol.decode_error(protocol.encode_error(error)[1])
        self.closing.set_result(None)
        if is_cancelled:
            self.ended.cancel()
        else:
            self.ended.set_exception(error)
        if reply:
            reply.fail(error)
        error.__traceback__ = None

    def is_cancelled(self) -> bool:
        """By Triton's own flag, or because nobody comes for its parts."""
        with self._lock:
            reply, unasked = self._waiting, time.monotonic() - self._answered_at
        return reply.is_cancelled() if reply else unasked > ABANDONED_SECONDS

    def _answer(self) -> None:
        with self._lock:
            if not (reply := self._waiting) or not (parts := self._unsent):
                return
            self._waiting, self._unsent, self._answered_at = None, [], time.monotonic()
            self._is_over = is_last = self._is_whole
        if is_last:
            self.closing.set_result(None)
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
        reply.send({**self._outputs, protocol.WAVEFORM: samples, protocol.MORE: not is_last}, final=True)
        if is_last:
            self.ended.set_result(None)


@dataclass(eq=False)
class Call:
    """A request that has been admitted."""

    text: str
    clip: Clip
    options: Options  # complete and seeded
    chunk: Chunk | None  # if it is one chunk of a stream, and not a whole text
    direct: bool  # from a client, and not from the stream model
    span: Span
    reply: Reply | PartedReply

    def take_clip(self) -> Clip:
        """Its samples may lie in Triton's shared memory, which a call should not hold while it waits for the GPU."""
        clip = self.clip
        del self.clip
        return clip

    def check(self) -> None:
        """Raise if nobody waits for it any more, to stop its work on a thread."""
        if self.reply.closing.done():
            raise UnavailableError("The request has ended")


class OpenCalls:
    """Each call's task. A cancellation message and Triton's own flag both end in cancelling it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tasks: dict[Call, Future[None]] = {}
        self._named: dict[str | None, Future[None]] = {}
        self._cancelled: FIFOCache[str, None] = FIFOCache(_CANCELLED_KEPT)
        self._parted: dict[str | None, PartedReply] = {}
        self._failed: FIFOCache[str | None, F5ServeError] = FIFOCache(_FAILED_KEPT)  # between two follow-ups
        self._last_ended = 0.0
        self._closed = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="f5serve-cancellations", daemon=True)
        self._poller.start()

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, call: Call, task: Future[None], call_id: str | None) -> None:
        """This, `cancel` and `follow` are for the one thread that takes requests."""
        with self._changed:
            self._tasks[call] = self._named[call_id] = task
            if isinstance(call.reply, PartedReply):
                self._parted[call_id] = call.reply
        when_done(call.reply.ended, lambda _: self._remove(call, call_id))
        if call_id in self._cancelled:
            task.cancel()

    def cancel(self, call_id: str) -> None:
        if task := self._named.get(call_id):
            task.cancel()
        else:  # a small message can overtake the large call that it cancels
            self._cancelled[call_id] = None

    def follow(self, call_id: str, reply: Reply) -> None:
        with self._changed:
            if not (parted := self._parted.get(call_id)):
                raise self._failed.pop(call_id, None) or _no_such_chunk()
        parted.follow(reply)

    def check_name(self, call_id: str | None) -> None:
        """Of a chunk in parts, whose follow-ups must find it and no other."""
        if call_id is None or call_id in self._named:
            raise InputError(f"{protocol.IN_PARTS} needs a {protocol.CALL_ID} that no open call has")

    def wait_until_quiet(self) -> None:
        with self._changed:
            while (remaining := self._last_ended + _QUIET_SECONDS - time.monotonic()) > 0 or self._tasks:
                self._changed.wait(None if self._tasks else remaining)

    def close(self, error: BaseException) -> None:
        """Fail those that are left."""
        self._closed.set()
        self._poller.join()
        for call, task in self._tasks.copy().items():
            call.reply.fail(error)
            task.cancel()

    def _remove(self, call: Call, call_id: str | None) -> None:
        with self._changed:
            del self._tasks[call]
            self._named.pop(call_id, None)
            if self._parted.get(call_id) is call.reply and (failure := self._parted.pop(call_id).failure):
                self._failed[call_id] = failure
            self._last_ended = time.monotonic()
            self._changed.notify_all()

    def _poll(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for call, task in self._tasks.copy().items():
                if (call.direct or isinstance(call.reply, PartedReply)) and call.reply.is_cancelled():
                    task.cancel()


def _no_such_chunk() -> UnavailableError:
    return UnavailableError(
        f"No chunk in parts has this id here. One is dropped if no call asks for it for {ABANDONED_SECONDS:g} s"
    )
