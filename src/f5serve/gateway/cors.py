"""Calls from the pages of other sites."""

from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from f5serve.gateway.headers import EXPOSED


class Cors(CORSMiddleware):
    """A preflight from a site that is not listed goes on to the guard, whose refusal names the flag and is logged."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        super().__init__(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=EXPOSED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "OPTIONS" and not self.is_allowed_origin(Headers(scope=scope).get("origin", "")):
            return await self.app(scope, receive, send)
        return await super().__call__(scope, receive, send)
