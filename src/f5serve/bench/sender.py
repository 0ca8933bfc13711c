"""Send one request of a workload and time it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent import futures
from contextlib import aclosing
from functools import lru_cache, partial

from f5serve.audio.decode import decode
from f5serve.audio.speech import Speech
from f5serve.bench.report import Outcome
from f5serve.bench.settings import Target
from f5serve.client.grpc import GrpcClient
from f5serve.client.manifest import Utterance
from f5serve.core.clip import Clip
from f5serve.core.errors import F5ServeError
from f5serve.core.event_loop import iterate
from f5serve.core.options import Options
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.levels import clip_loudness
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.stream import AudioStream, planned
from f5serve.text.pace import Pace

_CLIPS_KEPT = 128  # a large set's clips would fill gigabytes


class Sender:
    """Any number of threads may send at once. Every request has the same options, complete and seeded."""

    def __init__(self, target: Target, options: Options, info: ModelInfo) -> None:
        self._target, self._options, self._info = target, options, info
        self._decode = lru_cache(_CLIPS_KEPT)(decode)
        self._paces: dict[tuple[object, str], Pace] = {}

    def send(
        self,
        client: GrpcClient,
        utterance: Utterance,
        due: float | None = None,
        on_underrun: Callable[[], None] = lambda: None,
    ) -> tuple[Outcome, list[Speech]]:
        """The outcome and its audio. Times count from `due`, if given, so that a late sender hides no delay.

        `on_underrun` is called while the request is still running.
        """
        outcome, pieces = Outcome(utterance.id, utterance.text), []
        start = time.perf_counter()
        try:
            clip = Clip(*self._decode(utterance.prompt_audio), utterance.prompt_text)
            start = due or time.perf_counter()
            for piece in self._pieces(client, utterance, clip, start + self._target.timeout):
                pieces.append(piece)
                seconds = len(piece.samples) / piece.sample_rate
                if self._target.route == "whole":
                    outcome.audio_seconds = seconds
                else:
                    outcome.play(time.perf_counter() - start, seconds)
                if outcome.underruns:
                    on_underrun()
            if not outcome.audio_seconds:
                outcome.cause, outcome.error = "no_audio", "The reply held no audio"
        except (F5ServeError, futures.TimeoutError, asyncio.TimeoutError) as error:
            if isinstance(error, F5ServeError) and time.perf_counter() - start < self._target.timeout:
                outcome.cause, outcome.error = error.cause, str(error)
            else:
                outcome.cause, outcome.error = "timeout", f"Not finished within {self._target.timeout:g} s"
        outcome.started, outcome.latency = start, time.perf_counter() - start
        return outcome, pieces

    def _pieces(self, client: GrpcClient, utterance: Utterance, clip: Clip, deadline: float) -> Iterator[Speech]:
        text, options = utterance.text, self._options
        if self._target.route == "whole":
            speech = client.speak(text, clip, options)
            try:
                yield speech.result(deadline - time.perf_counter())
            finally:
                speech.cancel()
        elif self._target.route == "stream":
            yield from client.stream(text, clip, options, timeout=deadline - time.perf_counter())
        else:
            voice = utterance.prompt_audio, utterance.prompt_text
            if voice not in self._paces:  # the gateway keeps a stored voice's pace too
                self._paces[voice] = self._info.pace(clip)
            yield from stream_like_gateway(client, text, clip, self._paces[voice], options, self._info, deadline)


def stream_like_gateway(
    client: GrpcClient,
    text: str,
    clip: Clip,
    pace: Pace,
    options: Options,
    info: ModelInfo,
    deadline: float | None = None,
) -> Iterator[Speech]:
    """Plan the chunks here, and make a call for each. `deadline` is on the clock of `time.perf_counter`."""
    chunks = plan_chunks(text, pace, options, info, streaming=True)
    synthesize = partial(client.synthesize, clip)
    stream = AudioStream(
        next(chunks),
        synthesize,
        info.sample_rate,
        streaming=True,
        in_parts=info.streams_in_chunk,
        voice_loudness=lambda _: clip_loudness(clip),
    )
    pieces = stream.pieces(planned(chunks, asyncio.to_thread))

    async def in_time() -> AsyncGenerator[Speech, None]:
        assert options.seed is not None
        async with aclosing(pieces):
            while True:
                piece = await asyncio.wait_for(anext(pieces, None), deadline and deadline - time.perf_counter())
                if piece is None:
                    return
                yield Speech(piece.samples, options.seed, info.sample_rate)

    return iterate(in_time())
