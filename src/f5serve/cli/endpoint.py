"""How `say` reaches a model: in this process or through a server, with the same calls either way."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from f5serve.audio.speech import Speech
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.extras import needs_extra
from f5serve.core.options import Options
from f5serve.core.settings import Settings

if TYPE_CHECKING:  # speaking in this process needs no gRPC
    from f5serve.client.balancer import Balancer


@contextmanager
def open_endpoint(settings: Settings, server: str | None) -> Iterator["_Local | _Remote"]:
    """Leaving the block fails whatever still waits for the model."""
    with ExitStack() as stack:
        yield _Remote(server, stack) if server else _Local(settings, stack)


class _Local:
    replicas = 1

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        with needs_extra("server", "Speaking without --server"):
            from f5serve.runtime.pipeline import Pipeline

        self._pipeline = stack.enter_context(closing(Pipeline.load(settings)))

    def describe(self) -> dict[str, Any]:
        return self._pipeline.describe()

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        return self._pipeline.synthesize(self._pipeline.voice(clip), chunk)

    def speak(self, text: str, clip: Clip, options: Options, *, streaming: bool) -> Iterator[Speech]:
        assert options.seed is not None
        for samples in self._pipeline.speak(text, self._pipeline.voice(clip), options, streaming=streaming):
            yield Speech(samples, options.seed, self._pipeline.info.sample_rate)


class _Remote:
    def __init__(self, server: str, stack: ExitStack) -> None:
        self._server, self._stack = server, stack
        self._addresses = server.replace(",", " ").split()
        self.replicas = len(self._addresses)

    def describe(self) -> dict[str, Any]:
        return self._balancer.describe()

    def synthesize(self, clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
        return self._balancer.synthesize(clip, chunk)

    def speak(self, text: str, clip: Clip, options: Options, *, streaming: bool) -> Iterator[Speech]:
        """The text goes whole. The server may have grammars that this host lacks, and need not describe itself."""
        from f5serve.client.grpc import GrpcClient

        client = self._stack.enter_context(closing(GrpcClient(self._server)))
        if streaming:
            return client.stream(text, clip, options)
        speech = client.speak(text, clip, options)
        self._stack.callback(speech.cancel)
        return map(Future.result, [speech])  # waited for by whichever thread reads it

    @cached_property
    def _balancer(self) -> "Balancer":
        from f5serve.client.balancer import Balancer

        return self._stack.enter_context(closing(Balancer(self._addresses)))
