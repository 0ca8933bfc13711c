"""Listen to a job's takes with Whisper, and say what is wrong with each."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import numpy as np

from f5serve.asr import DEFAULT_WHISPER
from f5serve.asr.child import WhisperChild
from f5serve.asr.faults import find_faults, size_of, sound_of
from f5serve.asr.transcriber import check_folder
from f5serve.asr.units import language_of
from f5serve.core.chunk import Chunk

_SPARE_TOKENS = 24  # over one for each byte that was meant. Whisper can repeat itself for hundreds


class Doubt(NamedTuple):
    heard: str
    reason: str


class Verifier:
    """Whisper is loaded at the first take that it has not heard before, on the GPU if there is one.

    A `language` is a code, "auto" for English, Chinese or Japanese by script, or "none" for Whisper to detect it.
    """

    def __init__(self, model: str | None = None) -> None:
        model = model or DEFAULT_WHISPER
        check_folder(model)
        sound_of("en")  # a missing extra is named before any speech is made
        self._model = str(Path(model).resolve()) if Path(model).is_dir() else model
        self._whisper = WhisperChild(self._model, "auto")
        self._thread = ThreadPoolExecutor(1, "whisper")
        self._pending: list[Future[str]] = []

    def listener(self, chunk: Chunk, language: str) -> str:
        """All that decides a transcript, beside the audio."""
        return f"{self._model} {_spoken_in(chunk, language)}"

    def listen(self, samples: np.ndarray, rate: int, chunk: Chunk, language: str) -> Future[str]:
        limit = len(chunk.text.encode()) + _SPARE_TOKENS
        heard = self._thread.submit(self._whisper.transcribe, samples, rate, _spoken_in(chunk, language), limit)
        self._pending = [*(each for each in self._pending if not each.done()), heard]
        return heard

    def judge(self, chunk: Chunk, heard: str, language: str) -> tuple[int, Doubt | None]:
        """The number of words that are wrong, and the doubt if any are."""
        faults = find_faults(chunk, heard, language_of(chunk.text, language))
        return size_of(faults), Doubt(heard, ", ".join(map(str, faults))) if faults else None

    def close(self) -> None:
        """Stop Whisper at once. A later `listen` starts it again."""
        running = [each for each in self._pending if not each.cancel()]
        while wait(running, 0.05).not_done:
            self._whisper.kill()
        self._whisper.close()


def _spoken_in(chunk: Chunk, language: str) -> str:
    return language if language == "none" else language_of(chunk.text, language)
