"""Cartesia's routes, for voice agents."""

from fastapi import APIRouter, Request, Response, WebSocket

from f5serve.gateway.cartesia.messages import SCHEMA, parse_bytes_request
from f5serve.gateway.cartesia.session import Session
from f5serve.gateway.errors import ApiError
from f5serve.gateway.guard import SOCKET_PATH
from f5serve.gateway.routes.speech import AUDIO_TYPES, answer
from f5serve.gateway.services import Owner, Shared

router = APIRouter(tags=["Voice agents"])
sockets = APIRouter()


@router.post(
    "/tts/bytes",
    response_class=Response,
    responses={200: {"description": "Audio, sent as it is made", "content": AUDIO_TYPES}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": SCHEMA}}}},
)
async def create_bytes(request: Request, owner: Owner, services: Shared) -> Response:
    """Speak a whole text, as Cartesia's route of this name does."""
    return await answer(parse_bytes_request, request, owner, services)


@router.get(SOCKET_PATH, status_code=426, response_class=Response)
async def explain_socket() -> Response:
    """A WebSocket that takes text in pieces, and gives audio and word times. Plain HTTP is refused."""
    message = f"{SOCKET_PATH} is a WebSocket. A proxy must pass on the headers Upgrade and Connection"
    raise ApiError(426, message, "upgrade_required", headers={"Upgrade": "websocket"})


@sockets.websocket(SOCKET_PATH)
async def open_socket(socket: WebSocket) -> None:
    await Session(socket, socket.app.state.services).run()
