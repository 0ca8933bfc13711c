"""Turn an upload into a checked clip, with Whisper's help where the clip is long or has no transcript."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from f5serve.audio.decode import decode, resample
from f5serve.audio.reference import find_speech
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.limits import MAX_REFERENCE_SECONDS, MAX_TRANSCRIPT_CHARACTERS, SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.gateway.voices.cut import cut_transcript, find_pause
from f5serve.gateway.voices.errors import NoWhisperError
from f5serve.gateway.voices.voice import Speaker, check_clip
from f5serve.gateway.voices.whisper import Whisper

LONG_SECONDS = 15.0  # the reference is computed again with every chunk, so a longer one is slow and leaves less room
_HEARD_AFTER = 4 * SAMPLE_RATE
_decoding = threading.Semaphore(2)  # a small file may decode to 100 MB


def read_upload(source: bytes | Path) -> np.ndarray:
    """24 kHz mono samples from any audio file."""
    with _decoding:
        return resample(*decode(source), SAMPLE_RATE)


class Intake:
    """What a user sends to make or change a voice. `notes` tells them what was done, so that they can correct it."""

    def __init__(
        self, whisper: Whisper, audio: bytes | Path | None, transcript: str | None, options: dict[str, Any]
    ) -> None:
        self._whisper = whisper
        self._audio = audio
        self._transcript = transcript
        self._options = options
        self.notes: list[str] = []

    def options(self, old: dict[str, Any]) -> dict[str, Any]:
        """The voice's default options from now on. One that was given as None is removed."""
        kept = {name: value for name, value in (old | self._options).items() if value is not None}
        checked = Options(**kept)  # which turns a language's name into its code
        return {name: value for name in kept if (value := getattr(checked, name)) is not None}

    def speaker(self, old: Speaker | None, language: str | None) -> Speaker:
        """The voice's clip from now on. A new clip never inherits the old one's transcript."""
        if self._audio is not None:
            return self._new(self._audio, (self._transcript or "").strip(), language)
        assert old is not None
        if self._transcript is not None:
            return check_clip(old.clip.samples, old.clip.rate, self._transcript)
        if not self._options:
            raise InputError("There is nothing to change: give a clip, a transcript or an option")
        return old

    def _new(self, audio: bytes | Path, transcript: str, language: str | None) -> Speaker:
        samples = read_upload(audio)
        speech = find_speech(samples, SAMPLE_RATE)
        if len(speech) > LONG_SECONDS * SAMPLE_RATE and len(transcript) <= MAX_TRANSCRIPT_CHARACTERS:
            samples, transcript = self._shorten(speech, transcript, language)
        if not transcript:
            try:
                transcript = self._whisper.transcribe(samples, language)
            except NoWhisperError as error:
                raise NoWhisperError(f"The voice has no transcript: give the words of its clip. {error}") from error
            self.notes.append("Whisper wrote the transcript. Check it, and correct any word that is wrong.")
        return check_clip(samples, SAMPLE_RATE, transcript)

    def _shorten(self, speech: np.ndarray, transcript: str, language: str | None) -> tuple[np.ndarray, str]:
        """Cut both or neither. A clip that cannot be cut is kept whole, if the model can take it."""
        seconds = len(speech) / SAMPLE_RATE
        try:
            pause = find_pause(speech)
            if transcript:
                sides = speech[:pause], speech[pause : pause + _HEARD_AFTER]
                heard = (self._whisper.transcribe(side, language) for side in sides)
                transcript = cut_transcript(transcript, *heard)
        except F5ServeError as error:
            if seconds <= MAX_REFERENCE_SECONDS:
                self.notes.append(
                    f"The clip was kept whole, at {seconds:.1f} s. One of 5 to 12 s speaks faster. "
                    f"It could not be cut for you: {error}"
                )
                return speech, transcript
            if not isinstance(error, InputError):
                raise
            raise type(error)(
                f"The clip has {seconds:.1f} s of speech, and the limit is {MAX_REFERENCE_SECONDS:g} s. "
                f"Cut it and its transcript at the same word. It could not be cut for you: {error}"
            ) from error
        self.notes.append(f"The clip and its transcript were cut at a pause, to {pause / SAMPLE_RATE:.1f} s.")
        return speech[:pause], transcript
