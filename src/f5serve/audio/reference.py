"""Check a reference clip and its transcript, and bring the clip to the form that the model learnt from."""

import unicodedata

import numpy as np

from f5serve.audio.decode import resample
from f5serve.audio.digest import Digests
from f5serve.audio.silence import has_noisy_ends, trim_silence
from f5serve.core import limits
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.text.screening import screen

TARGET_RMS = 0.1
_CLOSING_SECONDS = 0.05  # of silence, as upstream adds
_MAX_PEAK = 8.0  # float files overshoot 1 a little; PCM integers sent as floats reach thousands
_LETTERS_A_SECOND = (1.5, 35.0)  # ordinary speech has about 12

_digests = Digests()


def prepare_reference(clip: Clip, rate: int, *, needs_transcript: bool = True) -> tuple[Clip, float]:
    """The clip checked, at `rate`, trimmed and raised to TARGET_RMS if quieter, and the gain that undoes the raising.

    A long clip is refused and never cut: its transcript would hold words that the model does not hear, and would speak.
    Unless a transcript is needed, one without words becomes the empty string.
    """
    transcript = _clean_transcript(clip.transcript)
    if needs_transcript and not transcript:
        raise InputError("The reference transcript is empty: give the words that the clip says. This model needs them")
    speech = find_speech(clip.samples, clip.rate, rate)
    _check_length(len(speech) / rate)
    if transcript:
        _check_match(len(speech) / rate, transcript)
    speech = np.pad(speech, (0, round(_CLOSING_SECONDS * rate)))
    gain = min(1.0, float(np.sqrt(np.mean(np.square(speech)))) / TARGET_RMS)
    return Clip(speech / gain, rate, transcript), gain


def find_speech(samples: np.ndarray, rate: int, to_rate: int) -> np.ndarray:
    """The samples at `to_rate` without their silence, after every check that needs no transcript."""
    _check_samples(samples, rate)
    speech = trim_silence(_at_rate(samples, rate, to_rate), to_rate)
    if (seconds := len(speech) / to_rate) < limits.MIN_REFERENCE_SECONDS:
        raise InputError(
            f"The reference audio is nearly all silence or noise: it has {seconds:.2f} s of speech, "
            f"and needs {limits.MIN_REFERENCE_SECONDS:g} s"
        )
    return speech


def is_noisy(clip: Clip, rate: int) -> bool:
    """Whether `prepare_reference`, which must have accepted the clip, cuts noise or clicks from it."""
    return has_noisy_ends(_at_rate(clip.samples, clip.rate, rate), rate)


def reference_key(clip: Clip) -> str:
    """Equal only for equal clips. The hash is cryptographic, so that no caller can aim at another's voice."""
    check_range("sample_rate", clip.rate, limits.SAMPLE_RATES, whole=True)
    return _digests.of(clip)


def _at_rate(samples: np.ndarray, rate: int, to_rate: int) -> np.ndarray:
    return resample(np.ascontiguousarray(samples, dtype=np.float32), rate, to_rate)


def _clean_transcript(transcript: str) -> str:
    if not isinstance(transcript, str):
        raise InputError(f"The reference transcript must be a string, not {type(transcript).__name__}")
    if len(transcript) > limits.MAX_TRANSCRIPT_CHARACTERS:
        raise InputError(
            f"The reference transcript does not match the clip: it has {len(transcript):,} characters, "
            f"and the limit is {limits.MAX_TRANSCRIPT_CHARACTERS:,}"
        )
    if any(unicodedata.category(character) == "Cs" for character in transcript):
        raise InputError("The reference transcript is not valid UTF-8")
    if not any(character.isalnum() for character in transcript):
        return ""
    transcript = " ".join(transcript.replace("\ufeff", "").split())
    screen(transcript, "The reference transcript")
    return transcript


def _check_samples(samples: np.ndarray, rate: int) -> None:
    check_range("sample_rate", rate, limits.SAMPLE_RATES, whole=True)
    seconds = len(samples) / rate
    if seconds < limits.MIN_REFERENCE_SECONDS:
        raise InputError(
            f"The reference audio is too short: {len(samples):,} samples at {rate:,} Hz last {seconds:.2f} s, "
            f"and it needs {limits.MIN_REFERENCE_SECONDS:g} s of speech"
        )
    if seconds > limits.MAX_UPLOAD_SECONDS:
        raise InputError(
            f"The reference audio is too long: it lasts {seconds:.1f} s, "
            f"and the limit is {limits.MAX_UPLOAD_SECONDS:g} s, silence included"
        )
    peak = float(np.abs(samples).max())
    if not np.isfinite(peak):
        raise InputError("The reference audio holds NaN or infinite samples")
    if peak > _MAX_PEAK:
        raise InputError(f"The reference audio reaches {peak:g}, and samples must be scaled to lie from -1 to 1")


def _check_length(seconds: float) -> None:
    if seconds > limits.MAX_REFERENCE_SECONDS:
        raise InputError(
            f"The reference audio is too long: it has {seconds:.1f} s of speech, and the limit is "
            f"{limits.MAX_REFERENCE_SECONDS:g} s. Cut the clip and its transcript at the same word; 5 to 12 s is best"
        )


def _check_match(seconds: float, transcript: str) -> None:
    # A Chinese, Japanese or Korean character is a syllable, which takes as long as three letters.
    characters = unicodedata.normalize("NFC", transcript).replace(" ", "")
    letters = sum(3 if unicodedata.east_asian_width(character) == "W" else 1 for character in characters)
    slowest, fastest = _LETTERS_A_SECOND
    if not slowest <= letters / seconds <= fastest:
        raise InputError(
            f"The reference transcript does not match the clip: {len(transcript):,} characters in {seconds:.1f} s "
            f"is {letters / seconds:.1f} letters a second, and speech has {slowest:g} to {fastest:g}. "
            "Give exactly the words that the clip says"
        )
