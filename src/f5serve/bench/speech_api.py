"""Call the gateway's speech route as a listener does, and time the audio that comes back."""

import json
import math
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from f5serve.bench.playtime import Playtime
from f5serve.bench.report import REFUSED, Outcome
from f5serve.client.address import split_address
from f5serve.core.errors import F5ServeError, InputError, SynthesisError, UnavailableError

_READ_BYTES = 1 << 17
_RETRY_SECONDS = 1.0  # after a failure that names no time


class StatusError(F5ServeError):
    """A reply other than 200."""

    def __init__(self, response: HTTPResponse) -> None:
        try:
            error = json.loads(response.read(_READ_BYTES))["error"]
            message, code = error["message"], error.get("code")
        except (ValueError, KeyError, TypeError):
            message, code = response.reason, None
        super().__init__(f"{response.status}: {message}")
        self.cause = REFUSED if response.status == 429 else str(code or f"http_{response.status}")
        wait = response.getheader("Retry-After", "")
        self.retry_after = float(wait) if wait.isdecimal() else _RETRY_SECONDS


class SpeechApi:
    """Any number of threads may call at once. Each request opens a connection, and that counts in its times."""

    def __init__(self, url: str, key: str | None = None, timeout: float = 600.0) -> None:
        url = url.strip() if "://" in url else f"http://{url.strip()}"
        scheme = url.partition("://")[0].lower()
        if scheme not in ("http", "https"):
            raise InputError(f"--url must start with http:// or https://, not {url!r:.80}")
        if key and not (key.isascii() and key.isprintable()):
            raise InputError("--api-key must be printable ASCII")
        self.host, self._port = split_address(url, 443 if scheme == "https" else 80)
        self._base = quote(urlsplit(url).path, safe="/%").rstrip("/").removesuffix("/v1") + "/v1"
        self._tls = ssl.create_default_context() if scheme == "https" else None
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._timeout = timeout
        self._open: set[socket.socket] = set()
        self._closed = False

    def describe(self, model: str) -> dict[str, Any]:
        """What the gateway says of the model that this name would get."""
        return self._get(f"/models/{quote(model)}")

    def model_of(self, voice: str) -> str | None:
        """A voice that cannot be read names none, and its first request will say why."""
        with suppress(InputError):
            return self._get(f"/audio/voices/{quote(voice)}").get("model")
        return None

    def _get(self, path: str) -> dict[str, Any]:
        where = f"The gateway at {self.host}, port {self._port},"
        try:
            with self._call("GET", path) as response:
                return dict(json.load(response))
        except StatusError as error:
            raise InputError(f"{where} answered {error}. Check --url and --api-key") from None
        except OSError as error:
            raise UnavailableError(f"{where} is unavailable: {error}") from None
        except (HTTPException, ValueError, TypeError):
            raise UnavailableError(f"{where} does not speak the speech API. Is that one of Triton's ports?") from None

    def listen(
        self,
        id: str,
        fields: Mapping[str, Any],
        due: float | None = None,
        *,
        until: float = math.inf,
        on_audio: Callable[[float, float], None] = lambda now, seconds: None,
    ) -> Outcome:
        """Ask with these fields, and take the audio as fast as it comes. A failure is in the outcome.

        Times count from `due`, if given, so that a late sender hides no delay. It hangs up at the first audio that
        comes after `until`. Both are on the clock of `time.perf_counter`.
        """
        outcome = Outcome(id, fields["input"], started=due or time.perf_counter())
        try:
            with self._call("POST", "/audio/speech", json.dumps(fields).encode()) as response:
                rate = response.getheader("X-Sample-Rate", "")
                if not (rate.isdecimal() and int(rate)):
                    raise SynthesisError("The reply states no sample rate. Is it from an f5serve gateway?")
                playtime = Playtime(fields["response_format"], int(rate))
                while data := response.read1(_READ_BYTES):
                    now = time.perf_counter()
                    if now - outcome.started > self._timeout:
                        raise TimeoutError
                    if seconds := playtime.add(data):
                        outcome.play(now - outcome.started, seconds)
                        on_audio(now, seconds)
                        if now > until:
                            break
            if not outcome.audio_seconds:
                outcome.cause, outcome.error = "no_audio", "The reply held no audio"
        except TimeoutError:
            outcome.cause, outcome.error = "timeout", f"Not finished within {self._timeout:g} s"
        except (OSError, HTTPException) as error:
            outcome.cause, outcome.error = UnavailableError.cause, f"The connection failed: {error!r}"
        except F5ServeError as error:
            outcome.cause, outcome.error = error.cause, str(error)
            if isinstance(error, StatusError):
                outcome.retry_after = error.retry_after
        if outcome.cause:
            outcome.retry_after = outcome.retry_after or _RETRY_SECONDS
        outcome.latency = time.perf_counter() - outcome.started
        return outcome

    def close(self) -> None:
        """Hang up on every open request, which cancels it on the server too. Later ones fail."""
        self._closed = True
        for each in self._open.copy():
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # TLS's own would take its state from under the reader

    @contextmanager
    def _call(self, method: str, path: str, body: bytes | None = None) -> Iterator[HTTPResponse]:
        connection = (
            HTTPSConnection(self.host, self._port, timeout=self._timeout, context=self._tls)
            if self._tls
            else HTTPConnection(self.host, self._port, self._timeout)
        )
        with closing(connection):
            connection.connect()
            self._open.add(opened := connection.sock)
            try:
                if self._closed:
                    raise ConnectionAbortedError
                connection.request(method, self._base + path, body, self._headers)
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise StatusError(response)
                    yield response
            finally:
                self._open.discard(opened)
