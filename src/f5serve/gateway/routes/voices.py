"""Stored voices. These routes wait on the disk and on Whisper, so each runs in one of its key's lanes."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Body, Depends, Form, Path, Request, Response, UploadFile
from pydantic import BeforeValidator

from f5serve.audio.encode import FORMATS, encode
from f5serve.audio.reference import find_speech
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations
from f5serve.core.languages import language_code
from f5serve.core.options import VOICE, Options
from f5serve.gateway.config import check_model_name
from f5serve.gateway.headers import ignored_fields
from f5serve.gateway.lanes import Lane
from f5serve.gateway.services import Owner, Services, Shared
from f5serve.gateway.voices.clips import read_upload
from f5serve.gateway.voices.store import OPENAI_NAMES
from f5serve.gateway.voices.upload import VoiceUpload
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS, StoredVoice, normal_name

T = TypeVar("T")

router = APIRouter(prefix="/v1/audio", tags=["Voices"])

# Some releases of FastAPI pass an empty field on as it is.
_EMPTY_AS_NONE = BeforeValidator(lambda value: None if value == "" else value)

Alias = Annotated[str, Path(json_schema_extra={"enum": list(OPENAI_NAMES)})]

_VOICE_OPTIONS = declarations(Options, VOICE)
_VOICE_FIELDS = ("name", "audio_sample", "transcript", "ref_text", "no_transcript", "model", *_VOICE_OPTIONS)


def _in_lane(lane: Lane) -> Callable[[Callable[..., T]], Callable[..., Awaitable[T]]]:
    """For a route that takes `owner` and `services`. FastAPI's own threads are shared by every key."""

    def decorate(route: Callable[..., T]) -> Callable[..., Awaitable[T]]:
        @functools.wraps(route)
        async def run(**given: Any) -> T:
            result: T = await given["services"].lanes.run(given["owner"], lane, functools.partial(route, **given))
            return result

        return run

    return decorate


def _body_as(*media_types: str) -> Any:
    """FastAPI takes a body of another type for an empty one, and would then call the client's fields missing."""

    async def check(request: Request) -> None:
        given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if given and given not in media_types:
            raise InputError(f"The body must be sent as {media_types[0]}, not {given:.80}")

    return Depends(check)


def _form_of(*known: str) -> list[Any]:
    async def name_the_rest(request: Request, response: Response) -> None:
        response.headers.update(ignored_fields(name for name in await request.form() if name not in known))

    return [_body_as("multipart/form-data", "application/x-www-form-urlencoded"), Depends(name_the_rest)]


async def _transcript(
    transcript: Annotated[
        str | None, _EMPTY_AS_NONE, Form(description="What the clip says. Whisper writes it for a new clip without.")
    ] = None,
    ref_text: Annotated[str | None, _EMPTY_AS_NONE, Form(description="Another name for transcript.")] = None,
) -> str | None:
    return transcript or ref_text


Transcript = Annotated[str | None, Depends(_transcript)]
NoTranscript = Annotated[
    bool | None,
    _EMPTY_AS_NONE,
    Form(description="Store no transcript. Only a model that needs none can use the voice."),
]


async def _options(request: Request, **given: Any) -> dict[str, Any]:
    """The default options that the form has a field for. An empty field is None."""
    form = await request.form()
    return {name: value for name, value in given.items() if name in form}


_OPTION_FIELDS = {
    name: Annotated[option.type | None, _EMPTY_AS_NONE, Form(description=option.help)]
    for name, option in _VOICE_OPTIONS.items()
}
_options.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in {"request": Request, **_OPTION_FIELDS}.items()
    ]
)
Defaults = Annotated[dict[str, Any], Depends(_options)]


async def _sent_name(request: Request) -> str:
    name = (await request.form()).get("name")
    return normal_name(name) if isinstance(name, str) else ""


async def _model(
    request: Request,
    services: Shared,
    model: Annotated[
        str | None,
        Form(description="A name from /v1/models, for requests that give none.", max_length=MAX_TYPED_CHARACTERS),
    ] = None,
) -> str | None:
    """As the gateway spells it. It is blank if its field is."""
    if model and model.strip():
        return services.models.of_voice(check_model_name(model)).name
    return "" if "model" in await request.form() else None


Model = Annotated[str | None, Depends(_model)]


def _upload(
    services: Services,
    file: UploadFile | None,
    transcript: str | None,
    has_none: bool | None,
    options: dict[str, Any],
    model: str | None,
) -> VoiceUpload:
    audio, needs = file.file.read() if file else None, services.models.need_transcripts
    return VoiceUpload(
        services.whisper, audio, transcript, options, model=model, no_transcript=bool(has_none), needs_transcript=needs
    )


def _shown(voice: StoredVoice, owner: str, aliases: dict[str, str]) -> dict[str, Any]:
    return {
        "id": voice.id,
        "object": "audio.voice",
        "type": "audio_sample",
        "name": voice.name,
        "created_at": voice.created_at,
        "transcript": voice.transcript,
        "seconds": voice.seconds,
        "model": voice.model,
        "options": voice.options,
        "aliases": sorted(name for name, id in aliases.items() if id == voice.id),
        "editable": voice.owner == owner,
    }


@router.get("/voices")
@_in_lane("voices")
def list_voices(owner: Owner, services: Shared) -> dict[str, Any]:
    """The caller's voices and the shared ones, under `data` as OpenAI lists things, and `voices` for Open WebUI."""
    aliases = services.store.aliases(owner)
    voices = [_shown(voice, owner, aliases) for voice in services.store.voices(owner)]
    return {"object": "list", "data": voices, "voices": voices, "has_more": False}


@router.post("/voices", dependencies=_form_of(*_VOICE_FIELDS))
@_in_lane("upload")
def create_voice(
    owner: Owner,
    services: Shared,
    name: Annotated[str, Form()],
    audio_sample: UploadFile,
    options: Defaults,
    transcript: Transcript,
    model: Model,
    no_transcript: NoTranscript = None,
) -> dict[str, Any]:
    """Check a clip and store it. `notes` says if it was transcribed or cut. OpenAI's `consent` field is ignored."""
    upload = _upload(services, audio_sample, transcript, no_transcript, options, model)
    voice = services.store.create(owner, name, upload)
    return _shown(voice, owner, services.store.aliases(owner)) | {"notes": upload.notes}


@router.get("/voices/{voice}/audio", response_class=Response, responses={200: {"content": {"audio/wav": {}}}})
@_in_lane("voices")
def fetch_clip(voice: str, owner: Owner, services: Shared) -> Response:
    """A voice's clip, as WAV."""
    clip = services.store.load(owner, voice)[1]
    return Response(encode(clip.samples, clip.rate, "wav"), media_type=FORMATS["wav"].media_type)


@router.get("/voices/{voice:path}")
@_in_lane("voices")
def fetch_voice(voice: str, owner: Owner, services: Shared) -> dict[str, Any]:
    """The voice that a speech request with this name or id would use."""
    return _shown(services.store.find(owner, voice), owner, services.store.aliases(owner))


@router.put("/voices/{voice:path}", dependencies=_form_of(*_VOICE_FIELDS))
@_in_lane("upload")
def replace_voice(
    voice: str,
    owner: Owner,
    services: Shared,
    options: Defaults,
    name: Annotated[str, Depends(_sent_name)],
    transcript: Transcript,
    model: Model,
    audio_sample: UploadFile | None = None,
    no_transcript: NoTranscript = None,
) -> dict[str, Any]:
    """Change a voice's clip, transcript, model or options. What is left out is kept, and what is empty is removed."""
    if name and name != services.store.find(owner, voice).name:
        raise InputError("A voice cannot be renamed. Create one under the new name, and delete this one")
    upload = _upload(services, audio_sample, transcript, no_transcript, options, model)
    replaced = services.store.replace(owner, voice, upload)
    return _shown(replaced, owner, services.store.aliases(owner)) | {"notes": upload.notes}


@router.delete("/voices/{voice:path}")
@_in_lane("voices")
def delete_voice(voice: str, owner: Owner, services: Shared) -> dict[str, Any]:
    return {"id": services.store.delete(owner, voice), "object": "audio.voice.deleted", "deleted": True}


@router.put("/aliases/{alias}", dependencies=[_body_as("application/json")])
@_in_lane("voices")
def bind_alias(alias: Alias, voice: Annotated[str, Body(embed=True)], owner: Owner, services: Shared) -> dict[str, Any]:
    """Make one of OpenAI's voice names, such as alloy, stand for a voice."""
    return {"id": alias, "object": "audio.alias", "voice": services.store.bind(owner, alias, voice)}


@router.delete("/aliases/{alias}")
@_in_lane("voices")
def unbind_alias(alias: Alias, owner: Owner, services: Shared) -> dict[str, Any]:
    services.store.bind(owner, alias, None)
    return {"id": alias, "object": "audio.alias.deleted", "deleted": True}


@router.post("/transcriptions", dependencies=_form_of("file", "language"))
@_in_lane("upload")
def transcribe_clip(
    file: UploadFile, owner: Owner, services: Shared, language: Annotated[str | None, _EMPTY_AS_NONE, Form()] = None
) -> dict[str, str]:
    """Whisper's draft of a clip's transcript, to correct before the voice is stored."""
    language, clip = language_code(language), read_upload(file.file.read())
    return {"text": services.whisper.transcribe(find_speech(clip.samples, clip.rate, clip.rate), clip.rate, language)}
