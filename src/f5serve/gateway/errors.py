"""Every failure as OpenAI's clients expect it: its body, status and retry headers."""

from collections.abc import Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Match

from f5serve.core.errors import EngineDeadError, F5ServeError, InputError, UnavailableError

HUNG_UP, HUNG_UP_CAUSE = 499, "hung_up"  # seen only in logs and metrics
METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH")
_STATUSES = {
    "voice_read_only": 403,
    "voice_not_found": 404,
    "name_taken": 409,
    "busy": 429,
    "unavailable": 503,
    "engine_dead": 503,
    "out_of_memory": 503,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(HTTPException):
    def __init__(
        self,
        status: int,
        message: str,
        code: str | None,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        # OpenAI's SDK would otherwise retry a 409, which cannot help.
        is_final = status < 500 and status != 408
        retry = {"Retry-After": "1"} if status in (429, 503) else {"X-Should-Retry": "false"} if is_final else {}
        super().__init__(status, message, retry | (headers or {}))
        self.code = code
        self.param = param

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status_code, "invalid_request_error" if self.status_code < 500 else "server_error")
        return {"error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status_code, self.headers)


def api_error(error: BaseException, model: str | None = None) -> ApiError:
    """What to tell the client, whose request was for `model`."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        code = InputError.cause if error.status_code == 400 else None
        return ApiError(error.status_code, error.detail, code, headers=dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        return invalid_fields(error.errors())
    if isinstance(error, ClientDisconnect):
        return ApiError(HUNG_UP, "The client hung up", HUNG_UP_CAUSE)
    if not isinstance(error, F5ServeError):
        return ApiError(500, "The gateway failed unexpectedly, and its log says why", F5ServeError.cause)
    status = _STATUSES.get(error.cause, 400 if isinstance(error, InputError) else 500)
    # Triton's ports have no keys, so their addresses stay in the log.
    message = "Triton is starting, stopping or out of reach" if isinstance(error, UnavailableError) else str(error)
    if model and isinstance(error, UnavailableError | EngineDeadError):
        message = f"The model {model!r} is unavailable: {message}"
    return ApiError(status, message, error.cause)


def invalid_fields(problems: Sequence[Any]) -> ApiError:
    """The first of pydantic's complaints, without the value, which may be megabytes of audio."""
    param = next((part for part in problems[0]["loc"] if isinstance(part, str) and part != "body"), None)
    complaint = problems[0]["msg"]
    if param in ("output_format", "generation_config"):
        param = ".".join(map(str, problems[0]["loc"]))
    if "Expected UploadFile" in complaint:
        complaint = f"Input should be a file's bytes, not its name. With curl, that is -F {param}=@FILE"
    return ApiError(400, f"{param or 'The request body'}: {complaint}", InputError.cause, param)


async def answer_error(request: Request, error: Exception) -> JSONResponse:
    if type(error) is HTTPException and error.status_code in (404, 405):  # the router's, which gives no cause
        asked = f"{request.method} {request.scope['path']:.120}"
        hint = "A client's base URL must end in /v1"
        if "/tts/" in request.scope["path"]:
            hint = "Of Cartesia's API, /tts/websocket and /tts/bytes are served, with no /v1 before them"
        error.detail = f"There is no route {asked}. {hint}, and /docs lists the routes"
        if error.status_code == 405:  # it would name only the methods of the path's first route
            error.headers = {"Allow": ", ".join(method for method in METHODS if _is_routed(request, method))}
    response: JSONResponse = request.state.record.explain(error).response()
    return response


def _is_routed(request: Request, method: str) -> bool:
    scope = {"type": "http", "path": request.scope["path"], "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)
