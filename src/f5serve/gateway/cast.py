"""The voices of one request or context, and the call that speaks a chunk in its voice."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial

import numpy as np

from f5serve.client.balancer import Balancer
from f5serve.client.protocol import REQUEST_ID
from f5serve.core.chunk import Chunk
from f5serve.core.futures import when_done
from f5serve.core.options import Options
from f5serve.core.tracing import end_span
from f5serve.gateway.recorder import RequestRecord
from f5serve.streaming.levels import clip_loudness
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import Speaker, Speakers


class Cast:
    """Each voice has the `given` options over its own and the model's. One that a tag names is loaded once."""

    def __init__(self, own: Speaker, load: Callable[[str], Speaker], given: Options, info: ModelInfo) -> None:
        seeded = given.seeded()

        def speaking(voice: Speaker) -> Speaker:
            return voice._replace(options=info.options_for(seeded, voice.options))

        self.own = speaking(own)
        self.speakers: Speakers = cache(lambda name: speaking(load(name)))

    def loudness(self, chunk: Chunk) -> float:
        return clip_loudness(self._voice(chunk).clip)

    def synthesize(
        self, balancer: Balancer, record: RequestRecord, chunk: Chunk, is_owed: Callable[[], bool] = lambda: False
    ) -> Future[np.ndarray]:
        span, voice = record.span.call("chunk"), self._voice(chunk)
        audio = balancer.synthesize(
            voice.clip, replace(chunk, trace={REQUEST_ID: record.id, **span.carrier()}), is_owed
        )
        when_done(audio, partial(end_span, span, chunk=chunk.index, characters=len(chunk.text)))
        return audio

    def _voice(self, chunk: Chunk) -> Speaker:
        return self.speakers(chunk.voice) if chunk.voice else self.own
