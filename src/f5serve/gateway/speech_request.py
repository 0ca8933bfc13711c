"""The body of a speech request."""

import base64
import codecs
import string
from dataclasses import fields
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from f5serve import demo
from f5serve.audio.encode import FORMATS
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.options import PRIORITIES, Options
from f5serve.gateway.errors import ApiError, invalid_fields
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS

MAX_VALUES = 250_000  # each takes about 150 bytes once parsed. The longest text could be all commas
_SPACES = string.whitespace.encode()
_OTHER_NAMES = {"ref_audio": "reference_audio", "ref_text": "reference_text"}  # as vLLM-Omni's clients have them


def _about(description: str, longest: int | None = None, **schema: Any) -> Any:
    return Field(None, description=description, max_length=longest, json_schema_extra=schema)


def _ranged(description: str, bounds: tuple[float, float]) -> Any:
    """The range is for the OpenAPI page. `Options` checks it."""
    return _about(description, None, minimum=bounds[0], maximum=bounds[1])


class SpeechRequest(BaseModel):
    """OpenAI's fields and f5serve's. A null is the same as no value, and other fields are ignored."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"input": "Hello there.", "voice": "john"}]}
    )

    input: str = Field(
        description="The text to speak.",
        json_schema_extra={"minLength": 1, "maxLength": limits.MAX_STREAMED_CHARACTERS},
    )
    model: str | None = _about("A name from /v1/models. Any other gets the default model.", MAX_TYPED_CHARACTERS)
    voice: str | dict[str, Any] | None = _about("A voice's name or id, one of OpenAI's names, or {\"id\": ...}.")
    instructions: str | None = _about("Ignored: the reference clip sets the manner.", limits.MAX_TEXT_CHARACTERS)
    response_format: str | None = _about("mp3 by default.", MAX_TYPED_CHARACTERS, enum=list(FORMATS))
    stream_format: Literal["audio", "sse"] | None = _about("Bytes, the default, or server-sent events.")
    stream: bool | None = _about("With false, one whole file whose header has its true length.")
    sample_rate: int | None = _about("24000 by default, and 8000 for mulaw.", enum=list(FORMATS["pcm"].rates))
    speed: float | None = _ranged("Pace, as a multiple of the reference clip's.", limits.SPEED)
    duration: float | None = _ranged("Seconds of speech in all. Overrides speed.", limits.DURATION_SECONDS)
    steps: int | None = _ranged("Flow steps. Fewer are faster and rougher.", limits.STEPS)
    cfg_strength: float | None = _ranged("Classifier-free guidance. 0 turns it off.", limits.CFG_STRENGTH)
    sway: float | None = _ranged("Where the steps crowd, from -1 (early) to 1 (late).", limits.SWAY)
    seed: int | None = _about("Repeats a result. The X-Seed header gives the one that was used.", minimum=0)
    language: str | None = _about("How numbers are read: a language's code or name, auto or none.")
    priority: str | None = _about("Bulk work yields to live work.", MAX_TYPED_CHARACTERS, enum=list(PRIORITIES))
    reference_audio: str | None = _about("An audio file in base64 or a data: URI, to use in place of voice.")
    reference_text: str | None = _about("What reference_audio says.", limits.MAX_TRANSCRIPT_CHARACTERS)
    ref_audio: str | None = _about("Another name for reference_audio.")
    ref_text: str | None = _about("Another name for reference_text.", limits.MAX_TRANSCRIPT_CHARACTERS)

    @field_validator("response_format", "stream_format", "priority", "language", mode="before")
    @classmethod
    def _in_any_case(cls, value: object, info: ValidationInfo) -> object:
        """A form that is left blank sends an empty string."""
        if not isinstance(value, str) or len(value) > MAX_TYPED_CHARACTERS:
            return value
        return (value.strip() if info.field_name == "language" else value.strip().lower()) or None

    @field_validator("speed", "duration", "steps", "cfg_strength", "sway", "seed", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("it must be a number")
        return value

    @classmethod
    def parse(cls, body: bytearray) -> "SpeechRequest":
        """Read as JSON whatever the Content-Type says, since `curl -d` says otherwise."""
        if len(body) > MAX_VALUES and sum(map(body.count, b",[{")) > MAX_VALUES:
            raise ApiError(413, f"The request has more than {MAX_VALUES:,} commas and brackets", "too_large")
        if body.startswith(codecs.BOM_UTF8):
            del body[: len(codecs.BOM_UTF8)]
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise invalid_fields(error.errors()) from None

    def voice_name(self) -> str:
        if not isinstance(self.voice, dict):
            return self.voice or demo.DEFAULT_VOICE
        if not isinstance(name := self.voice.get("id"), str):
            raise InputError('voice must be a string, or an object such as {"id": "voice_1234"}')
        return name

    def ignored(self) -> list[str]:
        """The names of the fields that were given a value and have no effect."""
        is_idle = {
            "instructions": True,
            "voice": self.has_clip(),
            "speed": self.duration is not None,
            "stream": self.stream is False and self.stream_format == "sse",
            **{other: getattr(self, name) is not None for other, name in _OTHER_NAMES.items()},
        }
        values = {name: getattr(self, name) for name in is_idle if is_idle[name]} | (self.model_extra or {})
        return [name for name, value in values.items() if value is not None]

    def has_clip(self) -> bool:
        return self._reference() != (None, None)

    def inline_clip(self) -> tuple[bytes, str]:
        audio, transcript = self._reference()
        if audio is None or transcript is None:
            raise InputError("reference_audio and reference_text must be given together")
        encoded = audio.rpartition(",")[2] if audio.startswith("data:") else audio
        try:
            return base64.b64decode(encoded.encode().translate(None, _SPACES), validate=True), transcript
        except ValueError:
            raise InputError("reference_audio must be a file's bytes in base64: no URL or path is opened") from None

    def options(self, of_voice: dict[str, Any]) -> Options:
        given = {field.name: value for field in fields(Options) if (value := getattr(self, field.name)) is not None}
        return Options(**of_voice | given)

    def _reference(self) -> tuple[str | None, str | None]:
        """Forms send the other names empty when they are not used."""
        audio = self.reference_audio if self.reference_audio is not None else self.ref_audio or None
        return audio, self.reference_text if self.reference_text is not None else self.ref_text or None
