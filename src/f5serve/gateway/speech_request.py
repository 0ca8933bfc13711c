"""The body of a speech request."""

import base64
import codecs
import string
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model

from f5serve import demo
from f5serve.audio.encode import FORMATS, output_rate
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.fields import Declaration
from f5serve.core.options import OPTIONS
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.errors import ApiError, invalid_fields
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS
from f5serve.streaming.model_info import ModelInfo

Model = TypeVar("Model", bound=BaseModel)

OPENAI_MAX_CHARACTERS = 4_096
SMALL_BODY_BYTES = 8 << 10  # parsed sooner than a thread could be woken
MAX_VALUES = 250_000  # each takes about 150 bytes once parsed. The longest text could be all commas
_SPACES = string.whitespace.encode()
_OTHER_NAMES = {"ref_audio": "reference_audio", "ref_text": "reference_text"}  # as vLLM-Omni's clients have them


def _about(description: str, longest: int | None = None, **schema: Any) -> Any:
    return Field(None, description=description, max_length=longest, json_schema_extra=schema)


def _in_any_case(value: object) -> object:
    """A form that is left blank sends an empty string."""
    is_short = isinstance(value, str) and len(value) <= MAX_TYPED_CHARACTERS
    return str(value).strip().lower() or None if is_short else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


_ANY_CASE = BeforeValidator(_in_any_case)


class SpeechRequest(BaseModel):
    """OpenAI's fields and f5serve's. A null is the same as no value, and other fields are ignored."""

    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"input": "Hello there.", "voice": "john"}]}
    )

    input: str = Field(
        description="The text to speak.",
        json_schema_extra={"minLength": 1, "maxLength": limits.MAX_STREAMED_CHARACTERS},
    )
    model: str | None = _about(
        "A name from /v1/models. Any other gets the voice's, or the default.", MAX_TYPED_CHARACTERS
    )
    voice: str | dict[str, Any] | None = _about("A voice's name or id, one of OpenAI's names, or {\"id\": ...}.")
    response_format: Annotated[str | None, _ANY_CASE] = _about(
        "mp3 by default.", MAX_TYPED_CHARACTERS, enum=list(FORMATS)
    )
    stream_format: Annotated[Literal["audio", "sse"] | None, _ANY_CASE] = _about(
        "Bytes, the default, or server-sent events."
    )
    stream: bool | None = _about("With false, one whole file whose header has its true length.")
    timestamps: bool | None = _about("With sse, send the time of each word in speech.audio.words events.")
    sample_rate: int | None = _about("The model's by default, and 8000 for G.711.", enum=list(FORMATS["pcm"].rates))
    reference_audio: str | None = _about("An audio file in base64 or a data: URI, to use in place of voice.")
    reference_text: str | None = _about(
        "What reference_audio says. Some models need none.", limits.MAX_TRANSCRIPT_CHARACTERS
    )
    lexicon: dict[str, Any] | None = _about(
        'Spoken spellings for this request, over the deployment\'s, such as {"Nguyen": "Win"}.',
        maxProperties=limits.MAX_REQUEST_LEXICON[0],
    )
    ref_audio: str | None = _about("Another name for reference_audio.")
    ref_text: str | None = _about("Another name for reference_text.", limits.MAX_TRANSCRIPT_CHARACTERS)

    @property
    def streaming(self) -> bool:
        """Whether its chunks are planned for a listener, though they may yet be sent as one file."""
        return self.stream_format == "sse" or self.stream is not False

    @property
    def format(self) -> str:
        return self.response_format or "mp3"

    def output(self, source_rate: int, headers: Mapping[str, str]) -> Output:
        """OpenAI's Python SDK shows in its headers when it will read the whole body before it returns.

        Its caller then loses no time by getting a file with true sizes, which every reader accepts. A longer text
        than OpenAI allows is streamed all the same, since the SDK's timeout would run out in the silence.
        """
        is_waiting = headers.get("x-stainless-lang") == "python" and headers.get("x-stainless-raw-response") != "stream"
        waits_for_all = is_waiting and self.stream is None and len(self.input) <= OPENAI_MAX_CHARACTERS
        streamed = self.stream_format == "sse" or (self.streaming and not waits_for_all)
        return Output(self.format, source_rate, output_rate(self.format, source_rate, self.sample_rate), streamed)

    def given(self) -> dict[str, Any]:
        """The options that it has a value for, not yet checked."""
        return {name: value for name in OPTIONS if (value := getattr(self, name)) is not None}

    def ignored(self, info: ModelInfo) -> list[str]:
        """The names of the fields that were given a value and have no effect."""
        is_idle = {
            **dict.fromkeys(info.ignored_options, True),
            "voice": self.has_clip(),
            "speed": "duration" in self.given(),
            "stream": self.stream is False and self.stream_format == "sse",
            "timestamps": self.timestamps and self.stream_format != "sse",
            **{other: getattr(self, name) is not None for other, name in _OTHER_NAMES.items()},
        }
        values = {name: getattr(self, name) for name in is_idle if is_idle[name]} | (self.model_extra or {})
        return [name for name, value in values.items() if value is not None]

    def has_clip(self) -> bool:
        return self._reference() != (None, None)

    def inline_clip(self, info: ModelInfo) -> tuple[bytes, str]:
        audio, transcript = self._reference()
        if audio is None or (transcript is None and info.needs_transcript):
            raise InputError("reference_audio and reference_text must be given together")
        encoded = audio.rpartition(",")[2] if audio.startswith("data:") else audio
        try:
            return base64.b64decode(encoded.encode().translate(None, _SPACES), validate=True), transcript or ""
        except ValueError:
            raise InputError("reference_audio must be a file's bytes in base64: no URL or path is opened") from None

    def _reference(self) -> tuple[str | None, str | None]:
        """Forms send the other names empty when they are not used."""
        audio = self.reference_audio if self.reference_audio is not None else self.ref_audio or None
        return audio, self.reference_text if self.reference_text is not None else self.ref_text or None


def voice_name(voice: str | dict[str, Any] | None) -> str:
    if not isinstance(voice, dict):
        return voice or demo.DEFAULT_VOICE
    if not isinstance(name := voice.get("id"), str):
        raise InputError('voice must be a string, or an object such as {"id": "voice_1234"}')
    return name


def _option_field(option: Declaration) -> tuple[Any, Any]:
    """Ranges and choices are for the OpenAPI page, whose numbers are floats. `Options` checks them."""
    kind = option.type | None
    if option.choices:
        return Annotated[kind, _ANY_CASE], _about(option.help, MAX_TYPED_CHARACTERS, enum=list(option.choices))
    if option.name == "instructions":
        return kind, _about(option.help, limits.MAX_TEXT_CHARACTERS)
    ends = {name: end for name, end in zip(("minimum", "maximum"), option.within or (), strict=False) if end < 2**53}
    return Annotated[kind, BeforeValidator(_not_boolean)] if ends else kind, _about(option.help, None, **ends)


OPTION_FIELDS: dict[str, Any] = {name: _option_field(option) for name, option in OPTIONS.items()}
_WITH_OPTIONS = create_model("SpeechRequest", __base__=SpeechRequest, __doc__=SpeechRequest.__doc__, **OPTION_FIELDS)
SCHEMA = _WITH_OPTIONS.model_json_schema()


def parse_request(body: bytearray) -> SpeechRequest:
    return parse_json(_WITH_OPTIONS, body)


def parse_json(model: type[Model], body: bytearray) -> Model:
    """Read as JSON whatever the Content-Type says, since `curl -d` says otherwise."""
    if len(body) > MAX_VALUES and sum(map(body.count, b",[{")) > MAX_VALUES:
        raise ApiError(413, f"The request has more than {MAX_VALUES:,} commas and brackets", "too_large")
    if body.startswith(codecs.BOM_UTF8):
        del body[: len(codecs.BOM_UTF8)]
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise invalid_fields(error.errors()) from None
