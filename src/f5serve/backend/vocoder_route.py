"""Where f5_tts has a mel turned into samples: in the vocoder model, or in its own process."""

import logging
from collections.abc import Callable, Mapping

import numpy as np
import torch

from f5serve.backend.parameters import LOCAL_VOCODER, LOCAL_VOCODER_CHOICES
from f5serve.backend.vocoder import GuardedVocoder, VocoderClient
from f5serve.core import limits
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.families.registry import open_family
from f5serve.nn.device import resolve_device
from f5serve.vocoders.base import Vocode

log = logging.getLogger(__name__)


class VocoderRoute:
    """A `Vocode`. Both ways run the same vocoder, and give the same samples.

    A copy in this process saves a BLS call and a change of the GPU's context. But no stream's priority interrupts a
    kernel, so beside other requests each of the vocoder's many small kernels may wait for a long one of the DiT's.
    Another process gets a turn of its own. So with `idle`, the copy serves only a request that has the model to itself.
    """

    def __init__(self, parameters: Mapping[str, str], fail: Callable[[BaseException], None]) -> None:
        self._when = parameters.get(LOCAL_VOCODER, "never")
        check_choice(f"The parameter {LOCAL_VOCODER}", self._when, LOCAL_VOCODER_CHOICES)
        self._fail, self._model = fail, VocoderClient(fail)
        self._local: Vocode | None = None

    def open(self, settings: Settings, pending: Callable[[], int]) -> None:
        """Call it once the engine has its memory, and before it takes requests, since this captures CUDA graphs.

        `pending` counts the requests that have a chunk in flight.
        """
        self._pending = pending
        if self._when == "never":
            return
        try:
            self._local = GuardedVocoder(open_family(settings).vocoder.open(resolve_device(settings)), self._fail)
        except torch.OutOfMemoryError:
            log.warning("The GPU has no room for a second copy of the vocoder, so every mel goes to the vocoder model")
        torch.cuda.empty_cache()

    def warm(self, channels: int) -> None:
        for vocode in filter(None, (self._model, self._local)):
            for frames in (limits.MIN_SPEECH_FRAMES, limits.MAX_FRAMES):
                vocode(np.zeros((channels, frames), np.float32))

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        if self._local and (self._when == "always" or self._pending() <= 1):
            return self._local(mel, start)
        return self._model(mel, start)
