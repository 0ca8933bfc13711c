"""How `say` reaches a model: in this process or through a server, with the same calls either way."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from f5serve.audio.speech import Speech
from f5serve.cli.script import Script
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError
from f5serve.core.event_loop import iterate
from f5serve.core.extras import needs_extra
from f5serve.core.settings import Settings
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from f5serve.streaming.stream import AudioStream, planned

if TYPE_CHECKING:  # speaking in this process needs no gRPC
    from f5serve.client.balancer import Balancer

log = logging.getLogger(__name__)


@contextmanager
def open_endpoint(settings: Settings, server: str | None) -> Iterator["_Local | _Remote"]:
    """Leaving the block fails whatever still waits for the model."""
    with ExitStack() as stack:
        yield _Remote(server, stack) if server else _Local(settings, stack)


def preview_info(settings: Settings, server: str | None) -> ModelInfo:
    """How the model would read a text. No weights are fetched or loaded."""
    if server:
        with open_endpoint(settings, server) as model:
            return ModelInfo.described(model.describe())
    with needs_extra("server", "A dry run without --server"):
        from f5serve.families.registry import open_family

        return open_family(settings).info_without_weights().deployed(settings)


def needs_transcript(settings: Settings, server: str | None = None) -> bool:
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
        options = info.applicable(script.given, script.voice_defaults)
        info.normaliser.warn_of_dropped(script.text, options.language)
        request = script.text, script.clip, options
        if script.streaming:
            return client.stream(*request)
        speech = client.speak(*request)
        self._stack.callback(speech.cancel)
        return map(Future.result, [speech])  # waited for by whichever thread reads it

    @cached_property
    def _balancer(self) -> "Balancer":
        from f5serve.client.balancer import Balancer

        return self._stack.enter_context(closing(Balancer(self._addresses)))


def _speak_in_chunks(script: Script, info: ModelInfo, model: _Local | _Remote, stack: ExitStack) -> Iterator[Speech]:
    chunks, clip_of = script.plan(info)
    stream = AudioStream(
        next(chunks),
        lambda chunk: model.synthesize(clip_of(chunk), chunk),
        info.sample_rate,
        streaming=script.streaming,
        in_parts=info.streams_in_chunk,
    )
    stack.callback(stream.close)
    pieces = iterate(stream.pieces(planned(chunks, asyncio.to_thread)))
    return (Speech(piece.samples, script.given.seed or 0, info.sample_rate) for piece in pieces)
