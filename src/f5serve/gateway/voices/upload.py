"""Turn an upload into a checked clip, with Whisper's help where the clip is long or has no transcript."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from f5serve.audio.reference import find_speech
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.limits import MAX_REFERENCE_SECONDS, MAX_TRANSCRIPT_CHARACTERS
from f5serve.core.options import Options
from f5serve.gateway.voices.clips import check_clip, read_upload
from f5serve.gateway.voices.cut import cut_transcript, find_pause
from f5serve.gateway.voices.whisper import NoWhisperError, Whisper

LONG_SECONDS = 15.0  # the reference is computed again with every chunk, so a longer one is slow and leaves less room
_HEARD_AFTER_SECONDS = 4


class VoiceUpload:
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

    def clip(self, old: Clip | None, language: str | None) -> Clip:
        """The voice's clip from now on. A new clip never inherits the old one's transcript."""
        if self._audio is not None:
            return self._new(read_upload(self._audio, (self._transcript or "").strip()), language)
        assert old is not None
        if self._transcript is not None:
            return check_clip(replace(old, transcript=self._transcript))
        if not self._options:
            raise InputError("There is nothing to change: give a clip, a transcript or an option")
        return old

    def _new(self, clip: Clip, language: str | None) -> Clip:
        speech = find_speech(clip.samples, clip.rate, clip.rate)
        if len(speech) > LONG_SECONDS * clip.rate and len(clip.transcript) <= MAX_TRANSCRIPT_CHARACTERS:
            clip = self._shorten(replace(clip, samples=speech), language)
        if not clip.transcript:
            try:
                clip = replace(clip, transcript=self._whisper.transcribe(clip.samples, clip.rate, language))
            except NoWhisperError as error:
                raise NoWhisperError(f"The voice has no transcript: give the words of its clip. {error}") from error
            self.notes.append("Whisper wrote the transcript. Check it, and correct any word that is wrong.")
        return check_clip(clip)

    def _shorten(self, clip: Clip, language: str | None) -> Clip:
        """Cut both the speech and its transcript, or neither. A clip that cannot be cut is kept, if it may be."""
        speech, rate, transcript = clip.samples, clip.rate, clip.transcript
        seconds = len(speech) / rate
        try:
            pause = find_pause(speech, rate)
            if transcript:
                sides = speech[:pause], speech[pause : pause + _HEARD_AFTER_SECONDS * rate]
                heard = (self._whisper.transcribe(side, rate, language) for side in sides)
                transcript = cut_transcript(transcript, *heard)
        except F5ServeError as error:
            if seconds <= MAX_REFERENCE_SECONDS:
                self.notes.append(
                    f"The clip was kept whole, at {seconds:.1f} s. One of 5 to 12 s speaks faster. "
                    f"It could not be cut for you: {error}"
                )
                return clip
            if not isinstance(error, InputError):
                raise
            raise type(error)(
                f"The clip has {seconds:.1f} s of speech, and the limit is {MAX_REFERENCE_SECONDS:g} s. "
                f"Cut it and its transcript at the same word. It could not be cut for you: {error}"
            ) from error
        self.notes.append(f"The clip and its transcript were cut at a pause, to {pause / rate:.1f} s.")
        return Clip(speech[:pause], rate, transcript)
