"""`vocoder` on the Python backend: a mel to samples, in PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from f5serve.checkpoint.vocoder import load_vocoder
from f5serve.core import limits
from f5serve.core.errors import EngineDeadError, F5ServeError, InputError, OutOfMemoryError
from f5serve.core.settings import Settings
from f5serve.engine.seam import resolve_device
from f5serve.engine.torch_vocoder import TorchVocoder
from f5serve.server.models import wire
from f5serve.server.models.process import ModelProcess
from f5serve.server.models.threads import limit_threads


class VocoderModel(ModelProcess):
    def load(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        limit_threads(settings)
        checkpoint = load_vocoder(settings)
        self._channels = checkpoint.spec.mel.channels
        self._vocoder = TorchVocoder(checkpoint, resolve_device(settings))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            return wire.response({wire.WAVEFORM: self._vocode(request.inputs()[0].as_numpy()[0])[None]})
        except F5ServeError as error:
            return wire.error_response(error)
        except Exception as cause:  # the input was sound, so the device is not: a lost CUDA context never comes back
            dead = EngineDeadError(f"the vocoder has stopped: {type(cause).__name__}: {cause}")
            self.link.fail(dead)
            return wire.error_response(dead)

    def _vocode(self, mel: np.ndarray) -> np.ndarray:
        channels, frames = mel.shape
        if channels != self._channels or not limits.MIN_SPEECH_FRAMES <= frames <= limits.MAX_FRAMES:
            raise InputError(
                f"mel must have {self._channels} channels and {limits.MIN_SPEECH_FRAMES} to {limits.MAX_FRAMES} "
                f"frames, not {channels} and {frames}"
            )
        try:
            return self._vocoder(mel)
        except torch.OutOfMemoryError:
            raise OutOfMemoryError(f"out of GPU memory in the vocoder, for {frames} frames") from None
