"""The requests that a model has yet to answer.

Triton crashes if a sender is polled after its final send, and the model does if it sends an output that was not
asked for. So senders are touched only here.
"""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from f5serve.backend import wire
from f5serve.client import protocol
from f5serve.core.errors import UnavailableError
from f5serve.core.futures import when_done
from f5serve.core.options import Options

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.04
_CANCELLED_KEPT = 8_192
_QUIET_SECONDS = 0.5  # a narrator on the client's side may be between two chunks


class Reply:
    """One request's way back. Thread-safe; once it has ended, every call does nothing."""

    def __init__(self, request: Any) -> None:
        self.arrived = time.monotonic()
        self.ended: Future[None] = Future()  # resolved, failed or cancelled, as the request was
        self.closing: Future[None] = Future()  # done before the caller can hear of the end, and send its next request
        self._sender = request.get_response_sender()
        self._wanted = request.requested_output_names()
        self._lock = threading.Lock()

    def send(self, samples: np.ndarray, options: Options, *, final: bool) -> None:
        values = {protocol.WAVEFORM: samples, "seed": [options.seed], "steps": [options.steps]}
        outputs = {
            name: np.asarray(values[name], protocol.DTYPES[kind])[None]
            for name, kind in protocol.OUTPUTS.items()
            if name in self._wanted
        }
        if self._send(wire.response(outputs), final=final) and final:
            self.ended.set_result(None)

    def finish(self) -> None:
        """End a stream."""
        if self._send(None, final=True):
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        if self._send(wire.error_response(error), final=True):
            self.ended.set_exception(error)

    def cancel(self) -> None:
        if self._send(wire.cancelled_response(), final=True):
            self.ended.cancel()

    def on_end(self, then: Callable[[], object]) -> None:
        when_done(self.ended, lambda _: then())

    def check(self) -> None:
        """Raise if nobody waits for this reply any more."""
        if self._sender is None:
            raise UnavailableError("The request has ended")

    def poll(self) -> None:
        with self._lock:
            cancelled = self._sender is not None and self._sender.is_cancelled()
        if cancelled:
            self.cancel()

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


class Replies:
    """Keeps the open replies, and asks Triton on a thread of its own which of them have been cancelled."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._open: dict[Reply, bool] = {}  # and whether its caller can cancel
        self._named: dict[str, Reply] = {}
        self._cancelled: OrderedDict[str, None] = OrderedDict()
        self._last_ended = 0.0
        self._closed = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="f5serve-cancellations", daemon=True)
        self._poller.start()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, reply: Reply, *, cancellable: bool) -> None:
        with self._changed:
            self._open[reply] = cancellable
        reply.on_end(lambda: self._remove(reply))

    def name(self, reply: Reply, call_id: str) -> None:
        """Let `cancel` find a reply. Both are called from the one thread that takes requests."""
        self._named[call_id] = reply
        reply.on_end(lambda: self._named.pop(call_id, None))
        if call_id in self._cancelled:
            reply.cancel()

    def cancel(self, call_id: str) -> None:
        if reply := self._named.get(call_id):
            reply.cancel()
        else:  # a small request can overtake the large one that it cancels
            self._cancelled[call_id] = None
            if len(self._cancelled) > _CANCELLED_KEPT:
                self._cancelled.popitem(last=False)

    def wait_until_quiet(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._open)
                remaining = self._last_ended + _QUIET_SECONDS - time.monotonic()
            if remaining <= 0:
                return
            time.sleep(remaining)

    def close(self, error: BaseException) -> None:
        """Fail those that are left."""
        self._closed.set()
        self._poller.join()
        for reply in self._open.copy():
            reply.fail(error)

    def _remove(self, reply: Reply) -> None:
        with self._changed:
            del self._open[reply]
            self._last_ended = time.monotonic()
            self._changed.notify_all()

    def _poll(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            for reply, cancellable in self._open.copy().items():
                if cancellable:
                    reply.poll()
