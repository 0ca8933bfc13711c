"""`vocoder` on the Python backend, which turns a mel into samples in PyTorch, and f5_tts's call to that model."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import triton_python_backend_utils as pb

from f5serve.backend import call_log, wire
from f5serve.backend.capacity import VOCODER_CALLS
from f5serve.backend.parameters import VOCODER_MODEL
from f5serve.backend.process import ModelProcess
from f5serve.client.protocol import WAVEFORM
from f5serve.core import limits
from f5serve.core.errors import BusyError, EngineDeadError, F5ServeError, InputError, OutOfMemoryError, SynthesisError
from f5serve.core.settings import Settings
from f5serve.families.registry import open_family
from f5serve.nn.device import resolve_device
from f5serve.vocoders.base import Vocode, check_span

_START = "start"  # a request parameter: the frame from which samples are wanted
_FAULTS_ALLOWED = 8  # in a row. The tensorrt backend never says that its CUDA context is lost; it only keeps failing


def limit_threads(settings: Settings) -> None:
    """Beside a GPU the host's tensors are small, and waking PyTorch's pool for them costs more than it saves."""
    if resolve_device(settings).type == "cuda":
        torch.set_num_threads(1)


class VocoderClient:
    """A `Vocode` that calls the vocoder model, whichever backend runs it."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail, self._faults = fail, 0

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        """The tensorrt backend ignores `start`. No vocoder of a model that streams has a plan."""
        try:
            samples = wire.waveform(wire.call(VOCODER_MODEL, {"mel": mel[None]}, {_START: int(start)} if start else {}))
        except SynthesisError as error:
            self._faults += error.cause == SynthesisError.cause
            if self._faults == _FAULTS_ALLOWED:
                self._fail(EngineDeadError(f"the vocoder keeps failing: {error}"))
            raise
        self._faults = 0
        return samples


class GuardedVocoder:
    """A `Vocode` on this process's device. A lack of memory fails one call, and any other fault stops the server."""

    def __init__(self, vocode: Vocode, fail: Callable[[BaseException], None]) -> None:
        self._vocode, self._fail = vocode, fail

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        try:
            return self._vocode(mel, start)
        except torch.OutOfMemoryError:
            error: F5ServeError = OutOfMemoryError(f"out of GPU memory in the vocoder, for {mel.shape[1]} frames")
        except F5ServeError:
            raise
        except Exception as cause:  # the input was sound, so the device is not: a lost CUDA context never comes back
            self._fail(error := EngineDeadError(f"the vocoder has stopped: {type(cause).__name__}: {cause}"))
        raise error  # from here it has no context, whose frames would hold the GPU's memory


class VocoderModel(ModelProcess):
    """f5_tts is answered in `execute`. Clients wait for a thread of their own, so that they cannot hold it up."""

    def load(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        limit_threads(settings)
        vocoder = open_family(settings).vocoder
        self._channels = vocoder.mel.channels
        self._vocode = GuardedVocoder(vocoder.open(resolve_device(settings)), self.control.fail)
        self._clients = ThreadPoolExecutor(1, "f5serve-clients")
        self._places = threading.Semaphore(VOCODER_CALLS)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._take(request) for request in requests]

    def finalize(self) -> None:
        super().finalize()
        self._clients.shutdown()

    def _take(self, request: Any) -> Any:
        """The response, or None if it will be sent later."""
        try:
            mel, parameters = self._checked(request.inputs()[0].as_numpy()[0]), wire.parameters(request)
            check_span(mel.shape[1], start := parameters.get(_START, 0))
            if not wire.is_direct(parameters):
                return self._answer(mel, start)
            if not self._places.acquire(blocking=False):
                raise BusyError(f"The vocoder is at its limit of {VOCODER_CALLS} calls from clients. Try again shortly")
        except F5ServeError as error:
            call_log.note(error, request_id=call_log.request_id(wire.request_id(request)), model=self.name)
            return wire.error_response(error)
        self._clients.submit(self._answer_later, mel, start, request.get_response_sender())
        return None

    def _answer_later(self, mel: np.ndarray, start: int, sender: Any) -> None:
        response = self._answer(mel, start)
        self._places.release()
        sender.send(response, pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _answer(self, mel: np.ndarray, start: int) -> Any:
        try:
            return wire.response({WAVEFORM: self._vocode(mel, start)[None]})
        except F5ServeError as error:
            return wire.error_response(error)

    def _checked(self, mel: np.ndarray) -> np.ndarray:
        channels, frames = mel.shape
        if channels != self._channels or not limits.MIN_SPEECH_FRAMES <= frames <= limits.MAX_FRAMES:
            raise InputError(
                f"mel must have {self._channels} channels and {limits.MIN_SPEECH_FRAMES} to {limits.MAX_FRAMES} "
                f"frames, not {channels} and {frames}"
            )
        return mel
