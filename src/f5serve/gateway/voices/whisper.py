"""Whisper in a child process, since it needs torch and the gateway must stay small and quick to start."""

import json
import logging
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np

from f5serve.core.errors import BusyError, F5ServeError, InputError, SetupError
from f5serve.core.process import Child, ending

log = logging.getLogger(__name__)

_MAX_WAITING = 8
_TIME_LIMIT = 600  # seconds for one clip, the model's download included


class NoWhisperError(InputError):
    """The request needs a transcript written, and this host cannot write one. The message says why."""

    cause = "asr_unavailable"


class Whisper:
    """Started when first needed, and again if it has died. Threads take turns."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._child: Child | None = None
        self._turn = threading.Lock()
        self._places = threading.Semaphore(_MAX_WAITING)

    def transcribe(self, samples: np.ndarray, rate: int, language: str | None) -> str:
        """What mono float32 samples say."""
        if not self._places.acquire(blocking=False):
            raise BusyError(f"{_MAX_WAITING} clips are already waiting to be transcribed")
        try:
            with self._turn:
                header = json.dumps({"bytes": samples.nbytes, "rate": rate, "language": language}) + "\n"
                answer = json.loads(self._ask(header.encode() + samples.tobytes()))
        finally:
            self._places.release()
        if answer.get("cause") == SetupError.cause:
            log.warning("%s", answer["error"])  # the operator's to mend, though the caller gets a 400
            raise NoWhisperError(answer["error"])
        if "error" in answer:
            raise (InputError if answer["cause"] == InputError.cause else F5ServeError)(answer["error"])
        return str(answer["text"])

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with child:  # which stops it, and closes its pipes
                pass

    def _ask(self, request: bytes) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self.close()
            pipe = subprocess.PIPE
            self._child = Child.python("f5serve.asr.worker", self._model_name, stdin=pipe, stdout=pipe)
        child = self._child
        assert child.stdin and child.stdout
        started = time.monotonic()
        watchdog = threading.Timer(_TIME_LIMIT, child.kill)
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(request)
                child.stdin.flush()
            if answer := child.stdout.readline():
                return answer
            status = child.wait()
        finally:
            watchdog.cancel()
        self.close()
        if time.monotonic() - started >= _TIME_LIMIT:
            raise F5ServeError(f"Whisper passed its limit of {_TIME_LIMIT} s, which includes the model's download")
        raise F5ServeError(f"Whisper {ending(status)}. It gave no answer, and the gateway's log has its output")
