"""The one Whisper that a gateway's requests share."""

import logging
import threading

import numpy as np

from f5serve.asr.child import WhisperChild
from f5serve.core.errors import BusyError, InputError, SetupError

log = logging.getLogger(__name__)

_MAX_WAITING = 8


class NoWhisperError(InputError):
    """The request needs a transcript written, and this host cannot write one. The message says why."""

    cause = "asr_unavailable"


class Whisper:
    """Threads take turns."""

    def __init__(self, model_name: str) -> None:
        self._child = WhisperChild(model_name, "cpu", niceness=10)  # live streams share these cores
        self._turn = threading.Lock()
        self._places = threading.Semaphore(_MAX_WAITING)

    def transcribe(self, samples: np.ndarray, rate: int, language: str | None) -> str:
        """What mono float32 samples say."""
        if not self._places.acquire(blocking=False):
            raise BusyError(f"{_MAX_WAITING} clips are already waiting to be transcribed")
        try:
            with self._turn:
                return self._child.transcribe(samples, rate, language)
        except SetupError as error:
            log.warning("%s", error)  # the operator's to mend, though the caller gets a 400
            raise NoWhisperError(str(error)) from error
        finally:
            self._places.release()

    def close(self) -> None:
        self._child.close()
