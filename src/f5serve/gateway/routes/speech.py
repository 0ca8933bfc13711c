"""Text to speech."""

from typing import Any

from fastapi import APIRouter, Request, Response

from f5serve.audio.encode import FORMATS
from f5serve.gateway.services import Owner, Shared
from f5serve.gateway.speech_plan import plan_speech
from f5serve.gateway.speech_request import SpeechRequest
from f5serve.gateway.speech_response import EVENT_STREAM, SpeechResponse

router = APIRouter(tags=["Speech"])

_BODY = {"required": True, "content": {"application/json": {"schema": SpeechRequest.model_json_schema()}}}
_MEDIA_TYPES: dict[str, Any] = {name: {} for name in [*(each.media_type for each in FORMATS.values()), EVENT_STREAM]}


@router.post(
    "/v1/audio/speech",
    response_class=Response,
    responses={200: {"description": "Audio, sent as it is made", "content": _MEDIA_TYPES}},
    openapi_extra={"requestBody": _BODY},
)
async def create_speech(request: Request, owner: Owner, services: Shared) -> Response:
    """Speak text in a stored voice, or in the voice of an inline clip."""
    record = request.state.record
    plan = await plan_speech(request, owner, services)
    record.span.stage("plan", record.elapsed())
    return SpeechResponse(plan, record, services)
