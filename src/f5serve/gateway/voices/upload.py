"""Turn an upload into a checked clip, with Whisper's help where the clip is long or has no transcript."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from f5serve.asr.child import WhisperChild
from f5serve.audio.reference import find_speech
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.limits import MAX_REFERENCE_SECONDS, MAX_TRANSCRIPT_CHARACTERS
from f5serve.core.options import Options, check_instructions
from f5serve.gateway.config import check_model_name
from f5serve.gateway.voices.clips import check_clip, read_upload
from f5serve.gateway.voices.cut import cut_transcript, find_pause
from f5serve.gateway.voices.whisper import NoWhisperError, Whisper

LONG_SECONDS = 15.0  # the reference is computed again with every chunk, so a longer one is slow and leaves less room
_HEARD_AFTER_SECONDS = 4


class VoiceUpload:
    """What a user sends to make or change a voice. `notes` tells them what was done, so that they can correct it.

    With `no_transcript` the voice has none. It also has none if Whisper is missing, and `needs_transcript` denies that
    the voice would be of no use without one, given its model.
    """

    def __init__(
        self,
        whisper: Whisper | WhisperChild,
        audio: bytes | Path | None,
        transcript: str | None,
        options: dict[str, Any],
        *,
        model: str | None = None,
        no_transcript: bool = False,
        needs_transcript: Callable[[str | None], bool] = lambda model: True,
    ) -> None:
        if no_transcript and transcript and transcript.strip():
            raise InputError("Give a transcript or ask for none, not both")
        self._no_transcript, self._needs_transcript = no_transcript, needs_transcript
        self._whisper = whisper
        self._audio = audio
        self._transcript = transcript
        self._options, self._model = options, model and check_model_name(model)
        self.notes: list[str] = []

    def options(self, old: dict[str, Any]) -> dict[str, Any]:
        """The voice's default options from now on. One that was given as None is removed."""
        kept = {name: value for name, value in (old | self._options).items() if value is not None}
        checked = Options(**kept)  # which turns a language's name into its code
        check_instructions(checked.instructions)
        return {name: value for name in kept if (value := getattr(checked, name)) is not None}

    def model(self, old: str | None) -> str | None:
        """The voice's model from now on. One that was given as blank is removed."""
        return old if self._model is None else self._model or None

    def clip(self, old: Clip | None, language: str | None, model: str | None = None) -> Clip:
        """The voice's clip from now on. A new clip never inherits the old one's transcript."""
        if self._audio is not None:
            return self._new(read_upload(self._audio, (self._transcript or "").strip()), language, model)
        assert old is not None
        if self._no_transcript:
            return replace(old, transcript="")
        if self._transcript is not None:
            return check_clip(replace(old, transcript=self._transcript))
        if not self._options and self._model is None:
            raise InputError("There is nothing to change: give a clip, a transcript, a model or an option")
        return old

    def _new(self, clip: Clip, language: str | None, model: str | None) -> Clip:
        speech = find_speech(clip.samples, clip.rate, clip.rate)
        if len(speech) > LONG_SECONDS * clip.rate and len(clip.transcript) <= MAX_TRANSCRIPT_CHARACTERS:
            clip = self._shorten(replace(clip, samples=speech), language)
        if clip.transcript or self._no_transcript:
            return check_clip(clip, needs_transcript=not self._no_transcript)
        try:
            clip = replace(clip, transcript=self._whisper.transcribe(clip.samples, clip.rate, language))
        except NoWhisperError as error:
            if self._needs_transcript(model):
                raise NoWhisperError(
                    "The voice has no transcript: give the words of its clip, or no_transcript (--no-transcript) "
                    f"for a model that needs none. {error}"
                ) from error
            self.notes.append(f"The voice has no transcript, so only a model that needs none can use it. {error}")
            return check_clip(clip, needs_transcript=False)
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
        what = "The clip was" if self._no_transcript else "The clip and its transcript were"
        self.notes.append(f"{what} cut at a pause, to {pause / rate:.1f} s.")
        return Clip(speech[:pause], rate, transcript)
