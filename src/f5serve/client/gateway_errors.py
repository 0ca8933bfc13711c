"""What a gateway, a proxy before it, or the way to it said, as an error that names the cause and never the key."""

import asyncio
import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import aiohttp

from f5serve.client.job_protocol import CLIP_NOT_FOUND
from f5serve.core.errors import (
    F5ServeError,
    InputError,
    LanguageModelError,
    NonFiniteError,
    SetupError,
    SynthesisError,
    UnavailableError,
)

CONNECTION_ERRORS = (aiohttp.ClientError, asyncio.TimeoutError)
RETRY_SECONDS = 1.0  # where no Retry-After says otherwise

_RETRY_RANGE = (0.2, 300.0)  # seconds, that a Retry-After is held to
_MOST_BYTES = 8 << 10  # of an error's body
_BY_CODE = {kind.cause: kind for kind in (NonFiniteError, LanguageModelError)}


class ClipForgottenError(F5ServeError):
    """The gateway no longer has the clip that a chunk named."""


class TryAgainError(UnavailableError):
    """A gateway that `is_busy` is working, and will take the request in the end."""

    def __init__(self, message: str, wait: float = RETRY_SECONDS, *, is_busy: bool = False) -> None:
        super().__init__(message)
        self.wait, self.is_busy = wait, is_busy


class NoGatewayError(SetupError):
    """Some other web server answers."""


def connection_error(url: str, error: Exception) -> TryAgainError:
    if isinstance(error, asyncio.TimeoutError):
        return TryAgainError(f"The gateway at {url} does not answer: the connection timed out")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return TryAgainError(f"The certificate of {url} is not trusted: {cause}. SSL_CERT_FILE can name its issuer's")
    if isinstance(error, aiohttp.ClientSSLError):
        return TryAgainError(f"{url} does not answer in TLS. If the gateway has no proxy before it, use http://")
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = "nothing listens there" if isinstance(error.os_error, ConnectionRefusedError) else error.strerror
        return TryAgainError(f"The gateway at {url} cannot be reached: {cause}")
    if isinstance(error, aiohttp.ClientPayloadError):
        return TryAgainError(f"The connection to the gateway at {url} was lost in the middle of a reply")
    cause = "the reply is not HTTP" if isinstance(error, aiohttp.ClientResponseError) else "it hung up with no reply"
    return TryAgainError(f"The connection to the gateway at {url} failed: {cause}")


async def reply_error(url: str, reply: aiohttp.ClientResponse, key: str | None) -> F5ServeError:
    """Only a fault of the one request is an InputError, since a job goes on after those."""
    status, code, said = reply.status, None, None
    with suppress(ValueError, LookupError, TypeError):
        body = json.loads(await _start_of(reply))["error"]
        said, code = _shown(body["message"], key), str(body["code"])
    if 300 <= status < 400:
        target = _shown(re.split("[?#]", reply.headers.get("Location", "another address"))[0], key)
        return NoGatewayError(
            f"{url} redirects to {target}, and no redirect is followed. Give --server the gateway's own URL"
        )
    if status == 401:
        need = "does not accept this API key. Check" if key else "needs an API key. Give"
        return SetupError(f"The gateway at {url} {need} --api-key or F5SERVE_API_KEY")
    if code == CLIP_NOT_FOUND:
        return ClipForgottenError(said)
    if code == "voice_not_found":
        return InputError(f"{said} on the gateway at {url}{', for this API key' if key else ''}")
    if status in (404, 405):
        if said:
            return SetupError(f"The gateway at {url} has no job routes. Upgrade its f5serve, or check the URL's path")
        return NoGatewayError(f"{url} is not an f5serve gateway: it answers {status}. Check the URL's port and path")
    cause = said or f"it answers {status} {_shown(reply.reason or '', key)}"
    if status == 429 or code == "connection_limit":
        return TryAgainError(f"The gateway at {url} is busy: {cause}", _retry_after(reply), is_busy=True)
    if status in (408, 502, 503, 504):
        return TryAgainError(f"The gateway at {url} is unavailable: {cause}", _retry_after(reply))
    if status == 400 and said:
        return InputError(said)
    kind = _BY_CODE.get(code or "", SynthesisError if status >= 500 else SetupError)
    return kind(f"The gateway at {url} {'failed' if status >= 500 else 'refuses the request'}: {cause}")


async def _start_of(reply: aiohttp.ClientResponse) -> bytes:
    try:
        return await reply.content.readexactly(_MOST_BYTES)
    except asyncio.IncompleteReadError as whole:
        return whole.partial


def _retry_after(reply: aiohttp.ClientResponse) -> float:
    """In seconds. The header may hold a date."""
    wait, (least, most) = reply.headers.get("Retry-After", "").strip(), _RETRY_RANGE
    try:
        seconds = float(wait) if wait.isdecimal() else parsedate_to_datetime(wait).timestamp() - time.time()
    except (ValueError, OverflowError):
        return RETRY_SECONDS
    return min(max(seconds, least), most)


def _shown(text: object, key: str | None) -> str:
    """A proxy may quote the request's headers."""
    text = str(text).replace(key, "***") if key else str(text)
    return "".join(character if character.isprintable() else " " for character in text[:500])
