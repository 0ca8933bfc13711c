"""What a request must pass before any route sees it: its key, that key's share, and its size."""

import base64
from collections import Counter
from contextlib import ExitStack, suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from f5serve.gateway.config import Config
from f5serve.gateway.errors import ApiError
from f5serve.gateway.keys import OPERATOR

_OPEN = ("/", "/health", "/ready")
_OPEN_PREFIX = "/web/"
_BROWSED_PREFIXES = ("/docs", "/openapi.json")


class Guard:
    """ASGI middleware. It leaves the caller in `request.state.owner`."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._config = config
        self._max_bytes = config.max_upload_mb << 20
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _OPEN or scope["path"].startswith(_OPEN_PREFIX):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        with ExitStack() as place:
            try:
                owner = scope.setdefault("state", {})["owner"] = self._identify(scope, headers)
                self._check_size(int(headers.get("content-length", 0)))
                if self._config.keys and scope["path"].startswith("/v1/"):
                    self._take_place(owner, place)
            except ApiError as error:
                return await error.response()(scope, receive, send)
            received = 0

            async def receive_within_limit() -> Message:
                nonlocal received
                message = await receive()
                received += len(message.get("body", b""))
                self._check_size(received)
                return message

            async def send_and_leave(message: Message) -> None:
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    place.close()  # before the client can see the end, and ask again
                await send(message)

            return await self._app(scope, receive_within_limit, send_and_leave)

    def _identify(self, scope: Scope, headers: Headers) -> str:
        if not self._config.keys:
            # Any site that the operator visits could otherwise post a form to a gateway on localhost.
            if scope["method"] != "GET" and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                raise ApiError(403, "Pages of other sites may not use a gateway that has no API keys", "cross_site")
            return OPERATOR
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        secret = credentials.strip() if scheme.lower() == "bearer" else ""
        # A browser cannot add a header when it opens the OpenAPI page, so there it asks for the key as a password.
        is_browsed = scope["path"].startswith(_BROWSED_PREFIXES)
        if is_browsed and scheme.lower() == "basic":
            with suppress(ValueError):
                secret = base64.b64decode(credentials).decode().rpartition(":")[2]
        if owner := self._config.keys.owner(secret):
            return owner
        message = "The API key is not valid" if secret else "An API key is needed, as 'Authorization: Bearer KEY'"
        challenge = 'Basic realm="API key as the password"' if is_browsed else "Bearer"
        raise ApiError(401, message, "invalid_api_key", headers={"WWW-Authenticate": challenge})

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise ApiError(413, f"The request is larger than the limit of {self._config.max_upload_mb} MB", "too_large")

    def _take_place(self, owner: str, place: ExitStack) -> None:
        if self._open[owner] >= self._config.max_concurrent:
            message = f"This key has reached its limit of {self._config.max_concurrent} concurrent requests"
            raise ApiError(429, message, "concurrency_limit")
        self._open[owner] += 1
        place.callback(self._open.subtract, [owner])
