"""Continuous batching for the language model: a task joins at the next step, and leaves as soon as it ends."""

import threading
import time
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch

from f5serve.core.errors import InputError, NonFiniteError, OutOfMemoryError
from f5serve.core.futures import fail, resolve
from f5serve.engine.decoder.base import NOT_FINITE, PIECE, DecoderEngine, Feed, Outputs, pages_for
from f5serve.nn.sampling import TokenTask

BULK_TURN = 8  # however much live work waits, one task in this many that start is bulk
BULK_SHARE = 0.75  # of the slots and of the cache. Nothing is evicted, so the rest is kept for live work


@dataclass(eq=False)
class _Job:
    task: TokenTask
    on_tokens: Callable[[Sequence[int]], None] | None
    deadline: float
    bulk: bool
    urgent: int
    future: Future[list[int]] = field(default_factory=Future)
    outputs: list[int] = field(default_factory=list)
    fed: int = 0  # positions that have been launched
    ended: bool = False  # as `future.done()`, without its lock


class Generator:
    """`generate` and `close` may be called from any thread. `step` belongs to the thread that owns the GPU."""

    def __init__(self, decoder: DecoderEngine, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when `busy` may have become true."""
        self.decoder, self._wake = decoder, wake
        self._lock = threading.Lock()
        self._pending: dict[Future[list[int]], _Job] = {}
        self._refusal: BaseException | None = None
        self._inbox: deque[_Job] = deque()  # a job comes again when it has ended
        self._urgent: set[_Job] = set()
        self._live: list[_Job] = []
        self._bulk: list[_Job] = []
        self._starts_without_bulk = 0
        self._running: dict[_Job, int] = {}  # and each one's slot, oldest first
        self._in_flight: tuple[list[_Job], Outputs] | None = None

    def generate(
        self,
        task: TokenTask,
        *,
        on_tokens: Callable[[Sequence[int]], None] | None = None,
        due_in: float = 0.0,
        bulk: bool = False,
        urgent: int = 0,
    ) -> Future[list[int]]:
        """The outputs before the stop, or `task.most` if none came. Cancel the future to drop the work.

        `on_tokens` gets all outputs so far after each new one, on the GPU's thread. If it raises, the task fails.
        A listener waits in silence for the first `urgent` outputs.
        """
        self._check(task)
        job = _Job(task, on_tokens, time.monotonic() + due_in, bulk, urgent)
        with self._lock:
            if self._refusal is not None:
                job.future.set_exception(self._refusal)
                return job.future
            self._pending[job.future] = job
            if urgent > 0:
                self._urgent.add(job)
            job.future.add_done_callback(self._forget)
            self._inbox.append(job)
        self._wake()
        return job.future

    @property
    def busy(self) -> bool:
        return bool(self._inbox or self._live or self._bulk or self._running or self._in_flight)

    @property
    def urgent(self) -> bool:
        return bool(self._urgent)

    def step(self) -> None:
        """Launch one step, and then read the one before, so that the GPU need not wait for the host.

        A sequence therefore runs one step past its stop, and that output is dropped.
        """
        self._read_inbox()
        earlier, self._in_flight = self._in_flight, self._launch()
        if earlier:
            self._collect(*earlier)
        if self._in_flight and not self._in_flight[1].copied:  # there is nothing to wait for
            latest, self._in_flight = self._in_flight, None
            self._collect(*latest)
        self._read_inbox()

    def close(self, error: BaseException) -> None:
        """Fail every task with `error`, and every later one."""
        with self._lock:
            self._refusal = self._refusal or error
            pending = list(self._pending)
        for future in pending:
            fail(future, error)

    def _check(self, task: TokenTask) -> None:
        limit, inputs = self.decoder.slots.max_positions, self.decoder.spec.inputs
        if not task.prompt or task.most < 1:
            raise InputError("the language model needs a prompt, and room for at least one token after it")
        if len(task.prompt) + task.most > limit:
            raise InputError(
                f"a prompt of {len(task.prompt):,} tokens and up to {task.most:,} more is too long for the language "
                f"model: the limit is {limit:,} in all"
            )
        if not 0 <= min(task.prompt) <= max(task.prompt) < inputs:
            raise InputError(f"the prompt has a token that the language model lacks: its ids are 0 to {inputs - 1:,}")

    def _forget(self, future: Future[list[int]]) -> None:
        with self._lock:
            job = self._pending.pop(future)
            job.ended = True
            self._urgent.discard(job)
            self._inbox.append(job)
        self._wake()

    def _read_inbox(self) -> None:
        while self._inbox:
            job = self._inbox.popleft()
            queue = self._bulk if job.bulk else self._live
            if not job.ended:
                insort(queue, job, key=lambda other: other.deadline)
            elif job in self._running:
                self.decoder.release(self._running.pop(job))
            elif job in queue:
                queue.remove(job)

    def _launch(self) -> tuple[list[_Job], Outputs] | None:
        if not (feeds := self._feeds()):
            return None
        try:
            outputs = self.decoder.step(list(feeds.values()))
        except torch.OutOfMemoryError:
            _out_of_memory(next(reversed(feeds)))  # the newest. The rest are tried again
            return None
        for job, feed in feeds.items():
            job.fed = feed.stop
        return [job for job, feed in feeds.items() if feed.samples], outputs

    def _feeds(self) -> dict[_Job, Feed]:
        """A row for each sequence that is writing, and as many pieces of prompts as the budget holds."""
        feeds, room = {}, self.decoder.prefill_budget
        for job, slot in self._running.items():
            fed, prompt = job.fed, len(job.task.prompt)
            if fed >= prompt:
                if fed < prompt + job.task.most - 1:
                    feeds[job] = Feed(slot, fed, fed + 1, True)
            elif (piece := min(prompt - fed, PIECE)) <= room:
                feeds[job], room = Feed.after(slot, fed, prompt), room - piece
        while queue := self._next_queue():
            job, prompt = queue[0], len(queue[0].task.prompt)
            if (room := room - min(prompt, PIECE)) < 0 or not self.decoder.slots.has_room(job.task):
                break  # nothing passes it, or a long task could wait for ever
            del queue[0]
            self._starts_without_bulk = self._starts_without_bulk + 1 if self._bulk and not job.bulk else 0
            try:
                self._running[job] = self.decoder.start(job.task)
            except torch.OutOfMemoryError:
                _out_of_memory(job)
            else:
                feeds[job] = Feed.after(self._running[job], 0, prompt)
        return feeds

    def _next_queue(self) -> list[_Job]:
        if not self._bulk or (self._live and self._starts_without_bulk < BULK_TURN - 1):
            return self._live
        slots = self.decoder.slots
        held = [len(slots.held[slot]) for job, slot in self._running.items() if job.bulk]
        share = max((len(held) + 1) / slots.count, (sum(held) + pages_for(self._bulk[0].task)) / slots.pages)
        return self._live if held and share > BULK_SHARE else self._bulk

    def _collect(self, jobs: list[_Job], outputs: Outputs) -> None:
        stops = self.decoder.sampling.stops
        for job, output in zip(jobs, outputs.wait(), strict=True):
            if job.ended:
                continue
            if output == NOT_FINITE:
                where = f"after {len(job.outputs):,} tokens in {self.decoder.precision}"
                fail(job.future, NonFiniteError(f"the language model's result is not finite {where}"))
            elif output in stops:
                resolve(job.future, job.outputs)
            else:
                self._extend(job, output)

    def _extend(self, job: _Job, output: int) -> None:
        job.outputs.append(output)
        if len(job.outputs) == job.urgent:
            self._urgent.discard(job)
        if job.on_tokens:
            try:
                job.on_tokens(job.outputs.copy())
            except Exception as error:
                fail(job.future, error)
        if len(job.outputs) == job.task.most:
            resolve(job.future, job.outputs)


def _out_of_memory(job: _Job) -> None:
    positions = len(job.task.prompt) + job.task.most
    fail(job.future, OutOfMemoryError(f"out of GPU memory for a language model's task of {positions:,} tokens"))
