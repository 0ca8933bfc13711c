"""What a client sends, on the socket or to /tts/bytes."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model

from f5serve.audio.encode import FORMATS, output_rate
from f5serve.core.errors import InputError
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.speech_request import OPTION_FIELDS, SpeechRequest, parse_json, voice_name
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS
from f5serve.streaming.model_info import ModelInfo

MAX_ID_CHARACTERS = 200
DELAY_MS, MAX_DELAY_MS = 3_000, 5_000  # Cartesia's own

_RAW = {"pcm_s16le": "pcm", "pcm_f32le": "f32le", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}
_OPTIONS = {name: field for name, field in OPTION_FIELDS.items() if name != "duration"}  # Cartesia's is a limit
_ID = re.compile(rf'"context_id"\s*:\s*"([^"\\]{{0,{MAX_ID_CHARACTERS}}})"')
_CONTINUES = re.compile(r'"continue"\s*:\s*true')

Typed = Annotated[str | None, Field(max_length=MAX_TYPED_CHARACTERS)]


class _Fields(BaseModel):
    """A null is the same as no value, and other fields are ignored."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    def unknown(self, prefix: str = "") -> list[str]:
        return [prefix + name for name, value in (self.model_extra or {}).items() if value is not None]


class OutputFormat(_Fields):
    container: Literal["raw", "wav", "mp3"] | None = None
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] | None = None
    sample_rate: int | None = Field(default=None, json_schema_extra={"enum": list(FORMATS["pcm"].rates)})

    @property
    def is_raw(self) -> bool:
        return self.container in (None, "raw")

    @property
    def format(self) -> str:
        """As the speech API names it."""
        return _RAW[self.encoding or "pcm_s16le"] if self.is_raw else str(self.container)


class GenerationConfig(_Fields):
    speed: float | None = None
    volume: float | None = Field(default=None, ge=0.5, le=2)


class Settings(NamedTuple):
    """What cannot change within a context, under the names of its fields. The model also depends on the voice."""

    voice: str | None
    output_format: tuple[str, int | None] | None

    def changed_by(self, later: "Settings") -> str | None:
        """The first that differs. A later message may leave any out."""
        changes = zip(self._fields, self, later, strict=True)
        return next((name for name, old, new in changes if new not in (None, old)), None)


class Utterance(_Fields):
    """Cartesia's fields, and f5serve's options."""

    transcript: str | None = Field(None, description="The text to speak.")
    model_id: Typed = Field(None, description="A name from /v1/models. Any other gets the voice's, or the default.")
    voice: str | dict[str, Any] | None = Field(None, description='{"mode": "id", "id": NAME}, with a name or an id.')
    output_format: OutputFormat | None = None
    generation_config: GenerationConfig | None = None

    @property
    def audio(self) -> OutputFormat:
        return self.output_format or OutputFormat()

    @property
    def generation(self) -> GenerationConfig:
        return self.generation_config or GenerationConfig()

    def given(self) -> dict[str, Any]:
        """The options that it has a value for, not yet checked."""
        values = {name: getattr(self, name) for name in _OPTIONS}
        if self.generation.speed is not None:
            values["speed"] = self.generation.speed
        return {name: value for name, value in values.items() if value is not None}

    def output(self, *, streamed: bool = True) -> Callable[[int], Output]:
        """From the model's rate. It holds nothing of the message, whose other fields may be large."""
        format, rate, volume = self.audio.format, self.audio.sample_rate, self.generation.volume or 1.0
        return lambda source: Output(format, source, output_rate(format, source, rate), streamed, volume)


class Message(Utterance):
    context_id: str | None = Field(None, max_length=MAX_ID_CHARACTERS)
    continues: bool | None = Field(None, alias="continue")
    cancel: bool | None = None
    flush: bool | None = None
    add_timestamps: bool | None = None
    max_buffer_delay_ms: float | None = Field(None, ge=0, le=MAX_DELAY_MS)

    def settings(self) -> Settings:
        audio = (self.audio.format, self.audio.sample_rate) if self.output_format else None
        return Settings(voice_name(self.voice) if self.voice else None, audio)


class _BytesRequest(SpeechRequest):
    """An utterance, for the code that answers the speech API."""

    utterance: Utterance

    def given(self) -> dict[str, Any]:
        return self.utterance.given()

    def output(self, source_rate: int, headers: Any) -> Output:
        return self.utterance.output(streamed=self.streaming)(source_rate)

    def ignored(self, info: ModelInfo) -> list[str]:
        said, audio = self.utterance, self.utterance.audio
        is_fixed = not audio.is_raw and audio.encoding not in (None, "pcm_s16le")
        inner = audio.unknown("output_format.") + said.generation.unknown("generation_config.")
        idle = [name for name in said.given() if name in info.ignored_options]
        return idle + said.unknown() + inner + ["output_format.encoding"] * is_fixed


_UTTERANCE = create_model("Utterance", __base__=Utterance, __doc__=Utterance.__doc__, **_OPTIONS)
_MESSAGE = create_model("Message", __base__=Message, **_OPTIONS)


def _flat_schema() -> dict[str, Any]:
    """The OpenAPI page cannot follow references inside one route's schema."""
    schema = _UTTERANCE.model_json_schema()
    parts = schema.pop("$defs")
    schema["properties"] |= {"output_format": parts["OutputFormat"], "generation_config": parts["GenerationConfig"]}
    return schema | {"required": ["transcript"], "examples": [{"transcript": "Hello there.", "voice": "john"}]}


SCHEMA = _flat_schema()


def parse_bytes_request(body: bytearray) -> SpeechRequest:
    """A WAV file is sent whole, so that its header has its true length."""
    said = parse_json(_UTTERANCE, body)
    if said.transcript is None:
        raise InputError("transcript is required")
    return _BytesRequest.model_construct(
        utterance=said,
        input=said.transcript,
        model=said.model_id,
        voice=said.voice,
        response_format=said.audio.format,
        sample_rate=said.audio.sample_rate,
        stream=said.audio.format != "wav",
    )


def parse_message(data: bytes) -> Message:
    return parse_json(_MESSAGE, bytearray(data))


def glance_at(data: bytes) -> tuple[str | None, bool]:
    """The context of a message that cannot be parsed, and whether it is to continue."""
    found = _ID.search(text := data.decode(errors="replace"))
    return found[1] if found else None, bool(_CONTINUES.search(text))
