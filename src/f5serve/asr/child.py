"""Whisper in a child process. Its parent needs no torch for it, and shares neither the GIL nor a CUDA context."""

import json
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np

from f5serve.core.errors import F5ServeError, InputError, SetupError
from f5serve.core.process import Child, ending

TIME_LIMIT = 600  # seconds for one clip, the model's download included
_ERRORS = {error.cause: error for error in (InputError, SetupError)}


class WhisperChild:
    """Started when first needed, and again if it has died. One thread may use it at a time, and any may `kill` it."""

    def __init__(self, model_name: str, device: str, *, niceness: int = 0) -> None:
        self._arguments = model_name, device, str(niceness)
        self._child: Child | None = None

    def transcribe(self, samples: np.ndarray, rate: int, language: str | None, max_tokens: int | None = None) -> str:
        """What mono float32 samples say."""
        header = json.dumps({"bytes": samples.nbytes, "rate": rate, "language": language, "max_tokens": max_tokens})
        answer = json.loads(self._ask(f"{header}\n".encode() + samples.tobytes()))
        if "error" in answer:
            raise _ERRORS.get(answer["cause"], F5ServeError)(answer["error"])
        return str(answer["text"])

    def kill(self) -> None:
        """Fail the clip that it is listening to."""
        if child := self._child:
            child.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with child:  # which stops it, and closes its pipes
                pass

    def _ask(self, request: bytes) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self.close()
            pipe = subprocess.PIPE
            self._child = Child.python("f5serve.asr.worker", *self._arguments, stdin=pipe, stdout=pipe)
        child = self._child
        assert child.stdin and child.stdout
        started = time.monotonic()
        watchdog = threading.Timer(TIME_LIMIT, child.kill)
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
        if time.monotonic() - started >= TIME_LIMIT:
            raise F5ServeError(f"Whisper passed its limit of {TIME_LIMIT} s, which includes the model's download")
        raise F5ServeError(f"Whisper {ending(status)}. It gave no answer, and the log has its output")
