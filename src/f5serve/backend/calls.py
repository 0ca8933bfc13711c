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
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import when_done
from f5serve.core.options import Options
from f5serve.core.tracing import Span

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.04
_CANCELLED_KEPT = 8_192
_QUIET_SECONDS = 0.5  # a stream on the client's side may be between two chunks


class Reply:
    """One request's way back. Thread-safe; once it has ended, every call does nothing. Sending blocks."""

    def __init__(self, request: Any) -> None:
        self.arrived = time.monotonic()
        self.ended: Future[None] = Future()  # resolved, failed or cancelled, as the request was
        self.closing: Future[None] = Future()  # done before the caller can hear of the end, and send its next request
        self._sender = request.get_response_sender()
        self._wanted = request.requested_output_names()  # if the caller named none, all that the config has
        self._lock = threading.Lock()

    def send(self, outputs: Mapping[str, Any] | None, *, final: bool) -> None:
        """With None, no response comes with the end."""
        tensors = {
            name: np.asarray(outputs[name], protocol.DTYPES[kind]).reshape(1, -1)
            for name, kind in protocol.OUTPUTS.items()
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


@dataclass(eq=False)
class Call:
    """A request that has been admitted."""

    text: str
    clip: Clip
    options: Options  # complete and seeded
    chunk: Chunk | None  # if it is one chunk of a stream, and not a whole text
    direct: bool  # from a client, and not from the stream model
    span: Span
    reply: Reply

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
        self._last_ended = 0.0
        self._closed = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="f5serve-cancellations", daemon=True)
        self._poller.start()

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, call: Call, task: Future[None], call_id: str | None) -> None:
        """This and `cancel` are for the one thread that takes requests."""
        with self._changed:
            self._tasks[call] = self._named[call_id] = task
        when_done(call.reply.ended, lambda _: self._remove(call, call_id))
        if call_id in self._cancelled:
            task.cancel()

    def cancel(self, call_id: str) -> None:
        if task := self._named.get(call_id):
            task.cancel()
        else:  # a small message can overtake the large call that it cancels
            self._cancelled[call_id] = None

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
            self._last_ended = time.monotonic()
            self._changed.notify_all()

    def _poll(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for call, task in self._tasks.copy().items():
                if call.direct and call.reply.is_cancelled():
                    task.cancel()
