"""For a client that plans its own chunks, as `f5serve say` does: what it must know, and the speech of one chunk."""

import hashlib
import uuid
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, create_model
from starlette.datastructures import Headers
from starlette.types import Send

from f5serve.client.job_protocol import CHUNK_PATH, CLIP_ID, CLIP_NOT_FOUND, MODEL_PATH, VOICE_PATH, clip_fields
from f5serve.client.protocol import MAX_CHUNK_CHARACTERS
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_TRANSCRIPT_CHARACTERS
from f5serve.core.options import OPTIONS, Options
from f5serve.gateway.cast import Cast
from f5serve.gateway.errors import ApiError
from f5serve.gateway.headers import escaped
from f5serve.gateway.meter import Meter
from f5serve.gateway.services import Owner, Services, Shared
from f5serve.gateway.speech_request import OPTION_FIELDS, SpeechRequest, parse_json
from f5serve.gateway.speech_response import UntilHangUp
from f5serve.gateway.voices.clips import read_upload
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import Speaker, no_speakers
from f5serve.streaming.stream import audio_of
from f5serve.text.screening import screen

router = APIRouter(tags=["Jobs"])

_SAMPLES = "application/octet-stream"
_RUNS = ("fingerprint", "precision", "device", "stock")  # the rest of what Triton says of its host is the operator's

Name = Annotated[str, Query(max_length=MAX_TYPED_CHARACTERS)]


class ChunkRequest(BaseModel):
    input: str = Field(description="Spoken as it stands.", min_length=1, max_length=MAX_CHUNK_CHARACTERS)
    model: str | None = Field(None, max_length=MAX_TYPED_CHARACTERS)
    reference_audio: str | None = Field(None, description="An audio file in base64.")
    reference_id: str = Field("", description=f"An earlier reply's {CLIP_ID}, in place of the audio.", max_length=64)
    reference_text: str = Field("", max_length=MAX_TRANSCRIPT_CHARACTERS)


_WITH_OPTIONS = create_model("ChunkRequest", __base__=ChunkRequest, **OPTION_FIELDS)


@router.get(MODEL_PATH)
async def describe_model(
    request: Request, owner: Owner, services: Shared, model: Name = "", voice: Name = ""
) -> dict[str, Any]:
    """How the model reads text, its lexicon included, and how many chunks it is worth sending at once."""
    deployment = await services.model_for(owner, model, voice)
    request.state.record.model = deployment.name
    wanted = {*_RUNS, *(await deployment.info()).describe()}
    return {
        "id": deployment.name,
        "replicas": deployment.balancer.replicas,
        "max_concurrent": services.places.limit,
        "description": {name: value for name, value in deployment.description.items() if name in wanted},
    }


@router.get(VOICE_PATH)
async def fetch_whole_voice(name: Name, owner: Owner, services: Shared) -> dict[str, Any]:
    """A voice's clip to the last bit, its transcript and its options, all as they were at one moment."""

    def read() -> dict[str, Any]:
        voice, clip = services.store.load(owner, name)
        return {**clip_fields(clip), "options": voice.options}

    return await services.lanes.run(owner, "voices", read)


@router.post(
    CHUNK_PATH,
    response_class=Response,
    responses={200: {"description": "The model's own samples, as f32le", "content": {_SAMPLES: {}}}},
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": _WITH_OPTIONS.model_json_schema()}},
        }
    },
)
async def create_chunk(request: Request, owner: Owner, services: Shared) -> Response:
    """Speak a text that is already normalised and split. It is admitted and counted as a request of its own."""
    body = bytearray()
    async for part in request.stream():
        body += part
    return UntilHangUp(partial(_speak, body, request, owner, services))


async def _speak(body: bytearray, request: Request, owner: str, services: Services, send: Send) -> None:
    record, run = request.state.record, partial(services.lanes.run, owner, "clip")
    asked = await run(parse_json, _WITH_OPTIONS, body)
    body.clear()
    model = services.models.route(asked.model)
    record.model, record.characters = model.name, len(asked.input)
    info = await model.info()
    clip_id, cast, chunk = await run(_prepare, asked, info, owner, services)
    del asked  # it may hold megabytes of base64

    meter = Meter(record, services.metrics)
    with meter, services.budget.buffer(owner, "The chunk", "Send a shorter text") as reserve:
        reserve(round(4 * info.sample_rate * chunk.seconds))
        samples = await audio_of(cast.synthesize(model.balancer, record, chunk))
        reserve(samples.nbytes)  # a model that chooses its own lengths may pass the estimate
        meter.answered()
        meter.sent(len(samples) / info.sample_rate)
        headers = {
            "Content-Type": _SAMPLES,
            "Content-Length": str(samples.nbytes),
            "X-Model": escaped(model.name),
            "X-Seed": str(chunk.options.seed),
            "X-Sample-Rate": str(info.sample_rate),
            CLIP_ID: clip_id,
        }
        await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})
        await send({"type": "http.response.body", "body": samples.astype("<f4").tobytes()})


def _prepare(asked: ChunkRequest, info: ModelInfo, owner: str, services: Services) -> tuple[str, Cast, Chunk]:
    """The caller chooses neither a chunk's index nor its deadline, with which it could pass the queue."""
    screen(asked.input)
    given = Options(**{name: value for name in OPTIONS if (value := getattr(asked, name)) is not None})
    if given.loudness is not None:
        raise InputError("loudness cannot be set for a chunk, whose samples are the model's own")
    clip_id, read = asked.reference_id, _forgotten
    if asked.reference_audio is not None:
        inline = SpeechRequest(input="", reference_audio=asked.reference_audio, reference_text=asked.reference_text)
        audio, transcript = inline.inline_clip(info)
        clip_id, read = hashlib.sha256(audio).hexdigest(), partial(read_upload, audio, transcript, info.sample_rate)
    clip, pace = services.inline_clips.get(f"{owner} {clip_id} {asked.reference_text}", info, read)
    cast = Cast(Speaker(clip, pace, Options()), no_speakers, given, info)
    seconds = pace.seconds_for(asked.input, cast.own.options)
    return clip_id, cast, Chunk(asked.input, cast.own.options, seconds=seconds, stream=uuid.uuid4().hex, due_in=seconds)


def _forgotten() -> Clip:
    raise ApiError(404, "No clip of this reference_id and text is at hand. Send reference_audio", CLIP_NOT_FOUND)
