"""How `say` reaches a model: in this process or through a server, with the same calls either way."""

import asyncio
import logging
import re
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from f5serve.audio.speech import Speech
from f5serve.cli.script import Script
from f5serve.client.address import GRPC_PORT, gateway_url, join_address, split_address
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.event_loop import iterate
from f5serve.core.extras import needs_extra
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.streaming.levels import clip_loudness
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from f5serve.streaming.stream import AudioStream, planned

if TYPE_CHECKING:  # speaking in this process needs no gRPC
    from f5serve.client.balancer import Balancer
    from f5serve.client.gateway import GatewayClient

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Server:
    """A gateway's URL, or the gRPC addresses of Tritons."""

    address: str
    api_key: str | None = field(default=None, repr=False)
    model: str | None = None  # one of a gateway's, in place of its default
    voice: str | None = None  # one of a gateway's, whose model speaks if none is named

    @property
    def is_gateway(self) -> bool:
        return bool(re.fullmatch(r"https?://[^,\s]*", self.address, re.IGNORECASE))

    def gateway(self) -> "GatewayClient":
        from f5serve.client.gateway import GatewayClient

        key = (self.api_key or "").strip()
        if not re.fullmatch("[!-~]*", key):
            raise InputError("--api-key must be ASCII, with no spaces")
        return GatewayClient(gateway_url(self.address), key or None, self.model, self.voice)


def find_server(address: str | None, api_key: str | None, model: str | None, voice: str | None) -> Server | None:
    """What --server names. A gateway is asked now, so that a wrong key or port is the first thing to be reported."""
    if not address:
        return None
    server = Server(address.strip(), api_key, model, voice)
    if server.is_gateway:
        return _gateway_or_triton(server)
    if _is_http(server.address):
        port = join_address(*split_address(address, GRPC_PORT))
        raise InputError(
            f"{port} speaks HTTP, as a gateway does, and not gRPC. Give a gateway as a URL, such as "
            f"--server http://{port}, or give Triton's gRPC port, which is {GRPC_PORT} unless --grpc-port moved it"
        )
    return server


def _gateway_or_triton(server: Server) -> Server:
    """Triton's gRPC address is taken with any scheme too, so it is tried where a URL leads to no gateway."""
    from f5serve.client.gateway_errors import NoGatewayError, TryAgainError

    try:
        server.gateway().close()
    except (NoGatewayError, TryAgainError):
        address = join_address(*split_address(server.address, GRPC_PORT))
        if _grpc_fault(address):
            raise
        return Server(address)
    return server


def _is_http(addresses: str) -> bool:
    from f5serve.client.grpc import SPEAKS_HTTP

    return not re.search(r"[,\s]", addresses) and SPEAKS_HTTP in str(_grpc_fault(addresses))


def _grpc_fault(address: str) -> BaseException | None:
    from f5serve.client.grpc import GrpcClient

    with closing(GrpcClient(address)) as client:
        return client.probe().exception()


@contextmanager
def open_endpoint(settings: Settings, server: Server | None) -> Iterator["_Local | _Remote | _Gateway"]:
    """Leaving the block fails whatever still waits for the model."""
    with ExitStack() as stack:
        if server is None:
            yield _Local(settings, stack)
        else:
            yield _Gateway(server, stack) if server.is_gateway else _Remote(server.address, stack)


def preview_info(settings: Settings, server: Server | None) -> ModelInfo:
    """How the model would read a text. No weights are fetched or loaded."""
    if server:
        with open_endpoint(settings, server) as model:
            return ModelInfo.described(model.describe())
    with needs_extra("server", "A dry run without --server"):
        from f5serve.families.registry import open_family

        return open_family(settings).info_without_weights().deployed(settings)


def needs_transcript(settings: Settings, server: Server | None = None) -> bool:
    """Unless the model is known to need none."""
    try:
        return preview_info(settings, server).needs_transcript
    except F5ServeError as error:
        log.warning("Cannot tell whether the model needs a transcript: %s", error)
        return True


class _Local:
    replicas = 1

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        with needs_extra("server", "Speaking without --server"):
            from f5serve.runtime.pipeline import Pipeline

        self._stack = stack
        self._pipeline = stack.enter_context(closing(Pipeline.load(settings)))

    def describe(self) -> dict[str, Any]:
        return self._pipeline.describe()

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        return self._pipeline.synthesize(self._pipeline.voice(clip), chunk)

    def speak(self, script: Script) -> Iterator[Speech]:
        return _speak_in_chunks(script, self._pipeline.info, self, self._stack)


class _Remote:
    def __init__(self, server: str, stack: ExitStack) -> None:
        self._server, self._stack = server, stack
        self._addresses = server.replace(",", " ").split()
        self.replicas = len(self._addresses)

    def describe(self) -> dict[str, Any]:
        return self._balancer.describe()

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        return self._balancer.synthesize(clip, chunk)

    def speak(self, script: Script) -> Iterator[Speech]:
        """The text goes whole if it can. The server may have grammars that this host lacks."""
        from f5serve.client.grpc import GrpcClient

        if not script.fits_one_request:
            return _speak_in_chunks(script, ModelInfo.described(self.describe()), self, self._stack)
        client, info = self._stack.enter_context(closing(GrpcClient(self._server))), F5_TTS
        with suppress(F5ServeError):  # it need not describe itself, and the request will say what is wrong
            info = ModelInfo.described(client.describe())
        request = _one_request(script, info)
        if script.streaming:
            return client.stream(*request)
        speech = client.speak(*request)
        self._stack.callback(speech.cancel)
        return map(Future.result, [speech])  # waited for by whichever thread reads it

    @cached_property
    def _balancer(self) -> "Balancer":
        from f5serve.client.balancer import Balancer

        return self._stack.enter_context(closing(Balancer(self._addresses)))


class _Gateway:
    def __init__(self, server: Server, stack: ExitStack) -> None:
        self._stack = stack
        self._client = stack.enter_context(closing(server.gateway()))
        self.replicas = self._client.replicas

    def describe(self) -> dict[str, Any]:
        return self._client.description

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        return self._client.synthesize(clip, chunk)

    def speak(self, script: Script) -> Iterator[Speech]:
        """As through Triton, the text goes whole if it can."""
        info = ModelInfo.described(self.describe())
        if not script.fits_one_request:
            return _speak_in_chunks(script, info, self, self._stack)
        return self._client.speak(*_one_request(script, info), streaming=script.streaming)


def _one_request(script: Script, info: ModelInfo) -> tuple[str, Clip, Options]:
    options = info.applicable(script.given, script.voice_defaults)
    info.normaliser.warn_of_dropped(script.text, options.language)
    return script.text, script.clip, options


def _speak_in_chunks(
    script: Script, info: ModelInfo, model: _Local | _Remote | _Gateway, stack: ExitStack
) -> Iterator[Speech]:
    chunks, clip_of = script.plan(info)
    stream = AudioStream(
        next(chunks),
        lambda chunk: model.synthesize(clip_of(chunk), chunk),
        info.sample_rate,
        streaming=script.streaming,
        in_parts=info.streams_in_chunk,
        voice_loudness=lambda chunk: clip_loudness(clip_of(chunk)),
    )
    stack.callback(stream.close)
    pieces = iterate(stream.pieces(planned(chunks, asyncio.to_thread)))
    return (Speech(piece.samples, script.given.seed or 0, info.sample_rate) for piece in pieces)
