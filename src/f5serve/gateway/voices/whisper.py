"""Whisper in a child process, since it needs torch and the gateway must stay small and quick to start."""

import json
import logging
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np

from f5serve.core.errors import BusyError, F5ServeError, InputError, SetupError
from f5serve.gateway.voices.errors import NoWhisperError

log = logging.getLogger(__name__)

_MAX_WAITING = 8
_TIME_LIMIT = 600  # seconds for one clip, the model's download included


class Whisper:
    """Started when first needed, and again if it has died. Threads take turns."""

    def __init__(self, model_name: str) -> None:
        self._command = [sys.executable, "-m", "f5serve.asr.worker", model_name]
        self._child: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()
        self._places = threading.Semaphore(_MAX_WAITING)

    def transcribe(self, samples: np.ndarray, language: str | None) -> str:
        """What 24 kHz float32 samples say."""
        if not self._places.acquire(blocking=False):
            raise BusyError(f"{_MAX_WAITING} clips are already waiting to be transcribed")
        try:
            with self._turn:
                header = json.dumps({"bytes": samples.nbytes, "language": language}) + "\n"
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
            with suppress(BrokenPipeError), child:
                child.kill()

    def _ask(self, request: bytes) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self.close()
            # A session of its own keeps a terminal's Ctrl-C from it. It ends with us, when its input closes.
            self._child = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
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
        raise F5ServeError(f"Whisper ended without an answer: {_why_ended(status, time.monotonic() - started)}")


def _why_ended(status: int, seconds: float) -> str:
    if seconds >= _TIME_LIMIT:
        return f"it passed its limit of {_TIME_LIMIT} s, which includes the model's download"
    if status == -signal.SIGKILL:
        return "it was killed, which usually means that the host ran out of memory"
    if status < 0:
        return f"it crashed ({signal.strsignal(-status)})"
    return f"it exited with status {status}, and the gateway's log has its output"
