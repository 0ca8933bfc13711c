"""The audio of a job's chunks in order, from the store where it can be and from the model where it must."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, F5ServeError, LanguageModelError, NonFiniteError
from f5serve.core.futures import first_done
from f5serve.jobs.store import ChunkStore
from f5serve.jobs.takes import Choice, Choices, take_of
from f5serve.jobs.verify import Doubt, Verifier

BUSY_PAUSE_SECONDS = 0.2
MAX_TAKES = 4  # of one sentence, before a verifier settles for the best
_WINDOW = 4  # times the chunks in flight: how far work may run ahead of the slowest chunk
_OF_THE_SEED = (NonFiniteError, LanguageModelError)  # failures that another take may escape


class Order(NamedTuple):
    chunk: Chunk  # it has words
    key: Callable[[Chunk], str]  # of this chunk, or of it with another seed
    make: Callable[[Chunk], Future[np.ndarray]]
    retake: bool = False  # orders of one key share their take, so all or none of them must ask
    language: str = "auto"  # as `Verifier` takes it


class Taken(NamedTuple):
    outcome: np.ndarray | BaseException  # the samples, or the reason why there are none
    doubt: Doubt | None = None


# It yields a take for the model to make or a transcript to wait for, and is sent the finished future.
_Steps = Generator[Chunk | Future[str], Future[Any], Any]


@dataclass(eq=False)
class _Slot:
    order: Order
    key: str
    steps: _Steps
    taken: Taken | None = None


class Prefetcher:
    """Used from one thread. Each take is stored once it is back, and the model goes on while a verifier listens.

    Every order that has audio counts as `made` or as `reused`. `redone` counts those whose take this run changed.
    """

    def __init__(
        self,
        orders: Iterable[Order],
        store: ChunkStore,
        rate: int,
        ahead: int,
        check: Callable[[], None],
        verifier: Verifier | None = None,
    ) -> None:
        self.made = self.reused = self.redone = 0
        self._orders, self._store, self._choices = iter(orders), store, Choices(store.folder)
        self._rate, self._ahead, self._check, self._verifier = rate, ahead, check, verifier
        self._window: deque[_Slot] = deque()
        self._waiting: deque[tuple[_Slot, Chunk]] = deque()
        self._in_flight: dict[Future[Any], tuple[_Slot, Chunk]] = {}
        self._listening: dict[Future[Any], _Slot] = {}
        self._unsettled: dict[str, _Slot] = {}
        self._retaken: set[str] = set()

    def next(self) -> Taken:
        self._check()
        while len(self._window) < _WINDOW * self._ahead and (order := next(self._orders, None)):
            self._window.append(self._open(order))
        oldest = self._window.popleft()
        self._send()
        while oldest.taken is None:
            self._receive()
            self._send()
        return oldest.taken

    def close(self) -> None:
        """Cancel the chunks in flight, and keep any that have just finished."""
        finished = [audio for audio in self._in_flight if not audio.cancel()]  # all of them, though the disk be full
        if self._verifier:
            self._verifier.close()
        for audio in finished:
            if audio.exception() is None:
                slot, take = self._in_flight[audio]
                self._store.put(slot.order.key(take), audio.result(), self._rate)

    def _open(self, order: Order) -> _Slot:
        if slot := self._unsettled.get(key := order.key(order.chunk)):
            self.reused += 1
            return slot
        slot = self._unsettled[key] = _Slot(order, key, self._choose(order, key))
        self._advance(slot, None)
        return slot

    def _choose(self, order: Order, key: str) -> _Steps:
        """The life of one order: try its takes in turn until one is sound, and remember the best."""
        choice = before = self._choices.get(key)
        numbers = [before.take]
        if order.retake and key not in self._retaken:
            self._retaken.add(key)
            numbers, choice = [before.tried], before._replace(is_asked=True)
        elif self._verifier and not before.is_asked:
            numbers += range(before.tried, MAX_TAKES)
        best, fewest, was_made = None, 0, False
        for number in numbers:
            take = take_of(order.chunk, number)
            take_key, choice = order.key(take), choice._replace(tried=max(choice.tried, number + 1))
            if (samples := self._store.get(take_key)) is None:
                audio = yield take
                if isinstance(failure := audio.exception(), _OF_THE_SEED):
                    continue
                if failure:
                    return Taken(failure)
                samples, was_made = self._kept(take_key, audio.result()), True
            wrong, doubt = yield from self._verdict(order, take_key, samples)
            if best is None or wrong < fewest:
                best, fewest, choice = Taken(samples, doubt), wrong, choice._replace(take=number)
            if not wrong:
                break
        if best is None:
            choice = Choice(before.take, choice.tried, before.is_asked)
        if choice != before:
            self._choices.put(key, choice)
        if best is None:
            assert failure
            return Taken(failure)
        self.made, self.reused = self.made + was_made, self.reused + (not was_made)
        self.redone += choice.take != before.take
        return best

    def _kept(self, key: str, samples: np.ndarray) -> np.ndarray:
        """Read back, so that a resumed job writes the very samples that an unbroken one does."""
        self._store.put(key, samples, self._rate)
        stored = self._store.get(key)
        return samples if stored is None else stored

    def _verdict(self, order: Order, key: str, samples: np.ndarray) -> _Steps:
        if not self._verifier:
            return 0, None
        listener = self._verifier.listener(order.chunk, order.language)
        if (heard := self._store.heard(key, samples, listener)) is None:
            heard = (yield self._verifier.listen(samples, self._rate, order.chunk, order.language)).result()
            self._store.put_heard(key, samples, listener, heard)
        return self._verifier.judge(order.chunk, heard, order.language)

    def _advance(self, slot: _Slot, finished: Future[Any] | None) -> None:
        try:
            wanted = slot.steps.send(finished) if finished else next(slot.steps)
        except StopIteration as end:
            slot.taken = end.value
            del self._unsettled[slot.key]
            return
        if isinstance(wanted, Future):
            self._listening[wanted] = slot
        elif finished:  # another take, which the output may already be waiting for
            self._waiting.appendleft((slot, wanted))
        else:
            self._waiting.append((slot, wanted))

    def _send(self) -> None:
        while self._waiting and len(self._in_flight) < self._ahead:
            slot, take = self._waiting.popleft()
            try:
                audio = slot.order.make(take)
            except F5ServeError as error:
                audio = Future()
                audio.set_exception(error)
            self._in_flight[audio] = slot, take

    def _receive(self) -> None:
        refused = []
        for done in first_done([*self._in_flight, *self._listening], self._check):
            if done in self._listening:
                self._advance(self._listening.pop(done), done)
            elif isinstance(done.exception(), BusyError):
                refused.append(self._in_flight.pop(done))
            else:
                self._advance(self._in_flight.pop(done)[0], done)
        if refused:
            self._waiting.extendleft(refused)
            time.sleep(BUSY_PAUSE_SECONDS)
