"""A bound on Triton's own queue for f5_tts, where calls wait to be handed to the model one at a time.

The bound has a price. With any queue policy Triton's batcher can miss the news that the model is free again, and
then sleeps for half a second, or until the next call comes. So whenever the model goes quiet, the launcher sends it a
call that has already timed out. That wakes the batcher, which refuses it without troubling the model.

The stream model has no such bound, as nothing can wake it safely. Only a gRPC stream can carry that call to it, and
those extra streams make Triton 2.51 crash within a minute when clients cancel theirs.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc import InferInput
from tritonclient.grpc.aio import InferenceServerClient
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import InferenceServerException

from f5serve.backend import capacity
from f5serve.client import protocol

_WAKING_PRIORITY, _NEW_PRIORITY = 1, 4  # on either side of the protocol's
_DAY_MICROSECONDS = 86_400 * 10**6  # a call may only shorten a timeout, so there must be one
_QUIET_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.1


def bound_queue(config_file: Path, max_queue: int) -> None:
    """Each priority has a queue of its own, so a flood of new calls takes no place from the others."""
    sizes = {
        _WAKING_PRIORITY: capacity.waiting_calls(max_queue),
        protocol.LATER_PRIORITY: capacity.max_calls(max_queue),
        protocol.CANCEL_PRIORITY: capacity.waiting_cancellations(max_queue),
        _NEW_PRIORITY: capacity.waiting_calls(max_queue),
    }
    addition = ModelConfig(dynamic_batching={"priority_levels": len(sizes), "default_priority_level": _NEW_PRIORITY})
    policies = addition.dynamic_batching.priority_queue_policy
    for priority, size in sizes.items():
        policies[priority].max_queue_size = size
    policies[_WAKING_PRIORITY].default_timeout_microseconds = _DAY_MICROSECONDS
    policies[_WAKING_PRIORITY].allow_timeout_override = True
    with config_file.open("a", encoding="utf-8") as config:
        config.write(text_format.MessageToString(addition))


class Waker:
    """Keeps the queue moving. Close it only once Triton has gone, since that cancels its calls."""

    def __init__(self, address: str) -> None:
        options = {"grpc.enable_http_proxy": 0, "grpc.use_local_subchannel_pool": 1}
        self._client = InferenceServerClient(address, channel_args=list(options.items()))
        tensors, _ = protocol.cancel_request("")
        self._inputs = [InferInput(name, [1, 1], "BYTES").set_data_from_numpy(each) for name, each in tensors.items()]
        self._timer: asyncio.TimerHandle | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._closed = False

    def took_a_call(self) -> None:
        if not self._closed:
            self._wake_in(_QUIET_SECONDS, None)

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        await self._client.close()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _wake_in(self, seconds: float, earlier: asyncio.Task[None] | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake, seconds, earlier)

    def _wake(self, waited: float, earlier: asyncio.Task[None] | None) -> None:
        """A call that comes before Triton counts the model as free wakes nothing, and goes unanswered."""
        if earlier is None or not earlier.done():
            self._calls.add(call := asyncio.create_task(self._call()))
            call.add_done_callback(self._calls.discard)
            if waited < _LONGEST_PAUSE_SECONDS:
                self._wake_in(max(2 * waited, 8 * _QUIET_SECONDS), call)

    async def _call(self) -> None:
        """Should it reach the model after all, it cancels nothing."""
        with suppress(InferenceServerException):
            await self._client.infer(
                protocol.MODEL,
                self._inputs,
                priority=_WAKING_PRIORITY,
                timeout=1,
                parameters={protocol.CANCEL_CALL: ""},
            )
