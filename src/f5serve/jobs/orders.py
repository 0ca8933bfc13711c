"""A recording's chunks as the store knows them and as the model is asked for them."""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import SetupError
from f5serve.jobs.planning import JobPlanner
from f5serve.jobs.prefetcher import Order
from f5serve.jobs.recording import Recording
from f5serve.jobs.store import ChunkStore, chunk_key, unstretched
from f5serve.jobs.takes import Choice, Choices, take_of
from f5serve.jobs.verify import Verifier

Synthesize = Callable[[Clip, Chunk], Future[np.ndarray]]


class Orders:
    def __init__(
        self, synthesize: Synthesize, description: Mapping[str, Any], planner: JobPlanner, store: ChunkStore
    ) -> None:
        if "fingerprint" not in description:
            raise SetupError("A batch job needs a server that says which model it runs, as `f5serve serve` does")
        self._synthesize, self.planner, self.store = synthesize, planner, store
        self._choices = Choices(store.folder)
        self._model = f"{description['fingerprint']} {description['precision']}"  # differs whenever the sound could
        self._is_older = "natural_speeds" not in description  # such a server may go by bytes alone, and leave noise in

    def chunks(self, recording: Recording) -> Iterator[Chunk]:
        """Each in the form in which it is stored, if it is, so that an upgrade does not make a finished book again."""
        for chunk in self.planner.chunks(recording):
            older = unstretched(chunk)
            yield older if older and self._was_made(self.key(recording, older)) else chunk

    def is_ready(self, recording: Recording, chunk: Chunk, verifier: Verifier | None) -> bool:
        """The take that the job would use is stored, and any verifier has heard it."""
        take = self._choices.get(self.key(recording, chunk)).take
        key = self.key(recording, take_of(chunk, take))
        return key in self.store and (
            not verifier or self.store.was_heard(key, verifier.listener(chunk, self._language(chunk)))
        )

    def order(self, recording: Recording, chunk: Chunk, retakes: Collection[str]) -> Order:
        """`retakes` are keys, since a sentence has one take wherever it stands."""
        key, language = partial(self.key, recording), self._language(chunk)
        return Order(chunk, key, partial(self._make, recording), bool(retakes) and key(chunk) in retakes, language)

    def key(self, recording: Recording, chunk: Chunk) -> str:
        pace, clip = self.planner.measures(recording, chunk.voice)
        pacing: object = None
        if clip.is_noisy or not pace.is_upstreams(chunk.text, chunk.options):
            pacing = "unknown" if self._is_older else [pace.seconds, pace.seconds_for(chunk.text, chunk.options)]
        return chunk_key(chunk, clip.key, self._model, self.planner.info.normaliser, pacing)

    def _language(self, chunk: Chunk) -> str:
        return self.planner.info.normaliser.language_for(chunk.options.language)

    def _was_made(self, key: str) -> bool:
        """Its first take may have been pruned since another was chosen."""
        return key in self.store or self._choices.get(key) != Choice()

    def _make(self, recording: Recording, chunk: Chunk) -> Future[np.ndarray]:
        """Each chunk is a request of its own, so that a full server may refuse any of them."""
        request = replace(chunk, index=0, last=True, stream=uuid.uuid4().hex, due_in=chunk.seconds)
        return self._synthesize(self.planner.clip(recording, chunk.voice), request)
