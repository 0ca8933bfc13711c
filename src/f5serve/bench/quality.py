"""Score a run's saved audio. It needs only the run's folder, so it can be done later and on another host."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from f5serve.asr.transcriber import Transcriber
from f5serve.asr.units import language_of
from f5serve.audio.decode import decode, resample
from f5serve.bench.report import Report, summarise
from f5serve.bench.settings import Scoring
from f5serve.bench.wer import count_errors
from f5serve.core.errors import InputError, SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.options import OPTIONS
from f5serve.core.settings import Settings

Embed = Callable[[np.ndarray, int], np.ndarray]  # from samples and their rate to a vector

_MAX_SAVED_SECONDS = max(OPTIONS["duration"].within or ())  # the longest that a request can ask for
_RESEMBLYZER = "resemblyzer"
_MAX_EMBEDDED_SECONDS = 30  # attention's memory grows with the square of the length, and more adds nothing


class Scorer:
    """Loads its models when built, so that a missing one stops a run before it starts."""

    def __init__(self, scoring: Scoring) -> None:
        with needs_extra("bench", "Scoring"):
            from f5serve.nn.device import resolve_device

        device = str(resolve_device(Settings(device=scoring.score_device)))
        self._scoring = scoring
        self._transcriber = Transcriber(scoring.asr_model, device) if scoring.compute_wer else None
        self._embed = _load_embedder(scoring.speaker_model, device) if scoring.speaker_model else None

    def score(self, report: Report, folder: Path) -> None:
        """Add scores to the report of a run. A failed request counts as having lost every word."""
        level = report.levels[0]
        heard = [request for request in level.requests if request.audio]
        lost = {request.id: request for request in level.requests if request.cause}
        for request in heard:  # an utterance counts once, however often it was sent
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
                request.similarity = _cosine(self._embed(*audio), voices[request.prompt])
        level.summary |= summarise(level.requests, level.summary["seconds"])
        if self._transcriber:
            report.scorers["asr_model"] = self._scoring.asr_model
        if self._scoring.speaker_model:
            report.scorers["speaker_model"] = self._scoring.speaker_model


def read_saved(folder: Path, name: str) -> tuple[np.ndarray, int]:
    """Audio that a report names. A report may come from anyone, so it names nothing outside its folder."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"The report names {name!r:.80}, which is outside its folder")
    return decode(folder / name, max_seconds=_MAX_SAVED_SECONDS)


def _load_embedder(name: str, device: str) -> Embed:
    """`resemblyzer`, or the hub name or folder of any x-vector model that transformers loads, such as WavLM's."""
    return _resemblyzer(device) if name.lower() == _RESEMBLYZER else _x_vector(name, device)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    """0 where a model finds no voice to embed."""
    norms = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second) / norms if norms > 0 else 0.0


def _x_vector(name: str, device: str) -> Embed:
    with needs_extra("bench", "Speaker similarity"):
        import torch
        import transformers

    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        model, loading = transformers.AutoModelForAudioXVector.from_pretrained(name, output_loading_info=True)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise SetupError(f"The speaker model {name} could not be loaded: {reason}") from error
    if any(key.startswith("tdnn") for key in loading["missing_keys"]):  # transformers would fill them at random
        raise SetupError(f"{name} has no speaker head. Choose a model trained for speaker verification")
    model.to(device)

    def embed(samples: np.ndarray, rate: int) -> np.ndarray:
        samples = resample(samples[: _MAX_EMBEDDED_SECONDS * rate], rate, extractor.sampling_rate)
        samples = np.resize(samples, max(len(samples), extractor.sampling_rate))  # repeated to fill the convolutions
        inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt").to(device)
        with torch.inference_mode():
            return model(**inputs).embeddings[0].float().cpu().numpy()

    return embed


def _resemblyzer(device: str) -> Embed:
    try:
        from resemblyzer import VoiceEncoder, preprocess_wav
    except ModuleNotFoundError as error:
        raise SetupError(
            f"The speaker model {_RESEMBLYZER} needs {error.name}. "
            "Run: pip install librosa webrtcvad-wheels && pip install --no-deps resemblyzer"
        ) from error
    encoder = VoiceEncoder(device, verbose=False)
    return lambda samples, rate: encoder.embed_utterance(preprocess_wav(samples, rate))
