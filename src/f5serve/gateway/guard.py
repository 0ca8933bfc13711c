"""What a request must pass before a route sees it: its site, its key, that key's share, and the limits on its body."""

import base64
import hmac
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from starlette.datastructures import Headers, QueryParams
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from f5serve.core.memory_budget import MemoryBudget
from f5serve.gateway.body import Body
from f5serve.gateway.config import Config
from f5serve.gateway.errors import ApiError
from f5serve.gateway.headers import EXPOSED
from f5serve.gateway.keys import OPERATOR, Caller, digest
from f5serve.gateway.places import COUNTED_PATHS, Places

SOCKET_PATH = "/tts/websocket"

_OPEN = ("/", "/health", "/ready")
_OPEN_PREFIX = "/web/"
_BROWSED_PREFIXES = ("/docs", "/openapi.json")


class Guard:
    """ASGI middleware. It leaves the caller in the request's record."""

    def __init__(self, app: ASGIApp, config: Config, budget: MemoryBudget, places: Places) -> None:
        self._app = app
        self._config = config
        self._budget = budget
        self._places = places

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # each of its contexts takes a place
            scope["state"]["record"].caller = self._identify(scope)
            if scope["path"] != SOCKET_PATH:
                raise ApiError(404, f"There is no WebSocket at {scope['path']:.120}. It is at {SOCKET_PATH}", None)
            return await self._app(scope, receive, send)
        if scope["type"] == "lifespan" or scope["path"] in _OPEN or scope["path"].startswith(_OPEN_PREFIX):
            return await self._app(scope, receive, send)
        with ExitStack() as place, ExitStack() as upload:
            caller = scope["state"]["record"].caller = self._identify(scope)
            reserve = upload.enter_context(self._budget.buffer(caller.owner, "The request", "Send a smaller clip"))
            body = Body(scope, receive, self._config.max_upload_mb, reserve)
            if scope["path"].startswith(COUNTED_PATHS):
                place.callback(self._places.take(caller.owner))

            async def send_and_leave(message: Message) -> None:
                if message["type"] == "http.response.start":
                    upload.close()
                elif not message.get("more_body"):
                    place.close()  # before the client can see the end, and ask again
                await send(message)

            return await self._app(scope, body.receive, send_and_leave)

    def _identify(self, scope: Scope) -> Caller:
        headers = Headers(scope=scope)
        self._check_site(scope, headers)
        if not self._config.keys:
            return Caller(OPERATOR, OPERATOR)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        secret = credentials.strip() if scheme.lower() == "bearer" else ""
        # A browser cannot add a header when it opens the OpenAPI page, so there it asks for the key as a password.
        is_browsed = scope["path"].startswith(_BROWSED_PREFIXES)
        if is_browsed and scheme.lower() == "basic":
            with suppress(ValueError):
                secret = base64.b64decode(credentials).decode().rpartition(":")[2]
        scraper = (self._config.metrics_key or "").strip()
        if scraper and scope["path"] == "/metrics" and hmac.compare_digest(digest(scraper), digest(secret)):
            return Caller(OPERATOR, OPERATOR)
        offered = [secret, headers.get("x-api-key", "").strip()]
        if scope["type"] == "websocket":  # to which a browser can add no header
            offered += [QueryParams(scope["query_string"]).get(name, "") for name in ("api_key", "access_token")]
        if caller := next(filter(None, map(self._config.keys.caller, filter(None, offered))), None):
            return caller
        needed = "An API key is needed, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'"
        message = "The API key is not valid" if any(offered) else needed
        challenge = 'Basic realm="API key as the password"' if is_browsed else "Bearer"
        raise ApiError(401, message, "invalid_api_key", headers={"WWW-Authenticate": challenge})

    def _check_site(self, scope: Scope, headers: Headers) -> None:
        """Without keys, any site that the operator visits could post a form to a gateway on localhost."""
        if {"*", headers.get("origin")} & set(self._config.origins):
            return
        is_preflight = scope.get("method") == "OPTIONS" and "access-control-request-method" in headers
        is_foreign = scope.get("method") != "GET" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if scope["type"] == "websocket" and "origin" in headers:  # here, Chromium sends no Sec-Fetch-Site
            is_foreign |= headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()
        if is_preflight or (is_foreign and not self._config.keys):
            raise ApiError(403, "Pages of other sites may call only if --allow-origin lists them", "cross_site")


class Cors(CORSMiddleware):
    """A preflight from a site that is not listed goes on to the guard, whose refusal names the flag and is logged."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        super().__init__(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=EXPOSED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "OPTIONS" and not self.is_allowed_origin(Headers(scope=scope).get("origin", "")):
            return await self.app(scope, receive, send)
        return await super().__call__(scope, receive, send)
