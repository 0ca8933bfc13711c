"""Score a run's saved audio. It needs only the run's folder, so it can be done later and on another host."""

from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import decode
from f5serve.bench.outcome import summarise
from f5serve.bench.report import Report
from f5serve.bench.settings import Scoring
from f5serve.bench.similarity import cosine, load_embedder
from f5serve.bench.wer import count_errors, language_of
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.limits import DURATION_SECONDS
from f5serve.core.settings import Settings


class Scorer:
    """Loads its models when built, so that a missing one stops a run before it starts."""

    def __init__(self, scoring: Scoring) -> None:
        with needs_extra("bench", "Scoring"):
            from f5serve.nn.device import resolve_device

        device = str(resolve_device(Settings(device=scoring.score_device)))
        self._scoring = scoring
        self._transcriber = Transcriber(scoring.asr_model, device) if scoring.compute_wer else None
        self._embed = load_embedder(scoring.speaker_model, device) if scoring.speaker_model else None

    def score(self, report: Report, folder: Path) -> None:
        """Add scores to the report of a run. A failed request counts as having lost every word."""
        level = report.levels[0]
        heard = [request for request in level.requests if request.audio]
        lost = {request.id: request for request in level.requests if request.cause}
        for request in heard:  # an entry counts once, however often it was sent
            lost.pop(request.id, None)
        language = self._scoring.asr_language or report.settings.get("language")
        voices: dict[str, np.ndarray] = {}
        for request in track([*heard, *lost.values()], "Scoring", console=Console(stderr=True)):
            audio = read_saved(folder, request.audio) if request.audio else None
            if self._transcriber:
                request.language = language_of(request.text, language)
                request.heard = self._transcriber.transcribe(*audio, request.language) if audio else ""
                request.errors, request.units = count_errors(request.text, request.heard, request.language)
            if self._embed and audio and request.prompt:
                if request.prompt not in voices:
                    voices[request.prompt] = self._embed(*read_saved(folder, request.prompt))
                request.similarity = cosine(self._embed(*audio), voices[request.prompt])
        level.summary |= summarise(level.requests, level.summary["seconds"])
        if self._transcriber:
            report.scorers["asr_model"] = self._scoring.asr_model
        if self._scoring.speaker_model:
            report.scorers["speaker_model"] = self._scoring.speaker_model


def read_saved(folder: Path, name: str) -> tuple[np.ndarray, int]:
    """Audio that a report names. A report may come from anyone, so it names nothing outside its folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"The report names {name!r:.80}, which is outside its folder")
    return decode(folder / name, max_seconds=DURATION_SECONDS[1])
