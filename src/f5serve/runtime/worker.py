"""The thread that runs the flow steps and the language model's, and the thread that hands their results back."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor

from f5serve.core.errors import EngineDeadError, F5ServeError, NonFiniteError, OutOfMemoryError, UnavailableError
from f5serve.core.futures import fail, resolve
from f5serve.core.observer import Observer
from f5serve.core.priority_pool import CLOSE_SECONDS, PriorityPool
from f5serve.core.tracing import Span
from f5serve.engine.base import CPU_FRAME_BUDGET
from f5serve.families.base import FlowTask
from f5serve.runtime.block_cache import BlockCache, Reserved, Sentence
from f5serve.runtime.generator import Generator
from f5serve.runtime.sampler import Flow, Prepared, Sampler
from f5serve.runtime.scheduler import Scheduler, Work, token_steps
from f5serve.runtime.step_times import StepTimes

log = logging.getLogger(__name__)

UNTRACED = Span()

OpenGenerator = Callable[[Callable[[], None]], Generator]  # given the function that wakes the worker


@dataclass(eq=False, kw_only=True)
class _Job(Work):
    task: FlowTask
    span: Span
    future: Future[Tensor] = field(default_factory=Future)
    sentence: Sentence | None = None  # if it is a hop of a stream
    last: bool = False
    reserved: Reserved | None = None
    prepared: Prepared | None = None
    flow: Flow | None = None
    since: float = field(default_factory=time.monotonic)  # when its present stage began
    had_neighbours: bool = False


class Worker:
    """Batches tasks by flow step. Every method may be called from any thread."""

    def __init__(
        self,
        open_sampler: Callable[[], Sampler],
        observer: Observer | None = None,
        open_generator: OpenGenerator | None = None,
    ) -> None:
        """Blocks until the two have been opened on the worker's thread, and raises what they raise."""
        self.generator: Generator | None = None
        self.error: F5ServeError | None = None  # why the engine died, if it has
        self.times = StepTimes()
        self._observer = observer or Observer()
        # A job comes again when it ends or must be redone. A function is for the worker's thread to call.
        self._inbox: SimpleQueue[_Job | Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._pending: dict[Future[Tensor], _Job] = {}
        self._refusal: F5ServeError | None = None
        self._collector = PriorityPool(1, "f5serve-collector")
        opened: Future[Sampler] = Future()
        self._thread = threading.Thread(
            target=self._run, args=([open_sampler, open_generator], opened), name="f5serve-engine", daemon=True
        )
        self._thread.start()
        self.sampler = opened.result()

    def solve(
        self,
        task: FlowTask,
        *,
        due_in: float = 0.0,
        first: bool = False,
        bulk: bool = False,
        span: Span = UNTRACED,
        sentence: Sentence | None = None,
        last: bool = False,
    ) -> Future[Tensor]:
        """The task's mel, [frames, channels] on the CPU with the prompt first. Cancel the future to drop the work.

        With a `sentence` the task is its next hop, and the mel leaves out the frames that were cached.
        """
        job = _Job(
            frames=task.frames * task.branches,
            sequences=task.branches,
            deadline=time.monotonic() + due_in,
            bulk=bulk,
            first=first,
            steps=len(task.times) - 1,
            task=task,
            span=span,
            sentence=sentence,
            last=last,
        )
        # Bulk work may wait long and in great numbers, so it holds no buffers yet.
        job.prepared = prepared = None if bulk or self._refusal else self.sampler.prepare(task)
        with self._lock:
            if self._refusal is not None:
                job.future.set_exception(self._refusal)
                return job.future
            self._pending[job.future] = job
        job.future.add_done_callback(self._forget)
        self._inbox.put(job)
        if prepared:
            prepared.noise()  # while the engine's thread wakes and starts on the conditions
        return job.future

    def release(self, sentence: Sentence) -> None:
        """Free its blocks, and drop any hop of it that is still being solved or has yet to arrive."""
        self._inbox.put(partial(self._release, sentence))

    def close(self) -> None:
        """Fail what is pending and stop."""
        self._stop(UnavailableError("the model has been closed"))
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._collector.close(CLOSE_SECONDS)

    def _forget(self, future: Future[Tensor]) -> None:
        with self._lock:
            job = self._pending.pop(future)
        self._inbox.put(job)

    def _stop(self, reason: F5ServeError) -> None:
        with self._lock:
            self._refusal = self._refusal or reason
            pending = list(self._pending)
        self._inbox.put(None)
        if self.generator:
            self.generator.close(reason)
        for future in pending:
            fail(future, reason)

    def _die(self, cause: BaseException) -> None:
        if self._refusal is None:
            log.error("The engine has stopped", exc_info=cause)
            self.error = EngineDeadError(f"the engine has stopped: {type(cause).__name__}: {cause}")
            self._stop(self.error)
            self._observer.died(self.error)

    def _run(self, openers: list[Any], opened: Future[Sampler]) -> None:
        try:
            self.sampler = openers[0]()
            self.generator = openers[1] and openers[1](partial(self._inbox.put, lambda: None))
        except BaseException as error:
            opened.set_exception(error)
            return
        openers.clear()  # and with them the checkpoint's copy on the host
        opened.set_result(self.sampler)
        try:
            self._loop()
        except BaseException as error:
            self._die(error)

    def _loop(self) -> None:
        engine = self.sampler.engine
        if engine.device.type == "cuda":
            torch.cuda.set_device(engine.device)
        on_cpu = engine.device.type == "cpu"
        self._scheduler: Scheduler[_Job] = Scheduler(CPU_FRAME_BUDGET if on_cpu else engine.frame_budget, self.times)
        wait_for_last = self.sampler.mark()
        while self._read_inbox():
            if jobs := self._scheduler.next_step(time.monotonic()):
                size = sum(job.weight for job in jobs), sum(job.sequences for job in jobs)
                if on_cpu:  # where a step is over by the time that its call returns
                    self.times.began(time.monotonic(), *size)
                self._step(jobs)
                # One step runs while the next is prepared. Any further ahead, and new chunks would wait longer.
                wait_for_last, wait = self.sampler.mark(), wait_for_last
                wait()
                if not on_cpu:
                    self.times.began(time.monotonic(), *size)
            if self.generator:
                self._write_tokens(self.generator, jobs)
            if not self._scheduler:
                self.times.rest()

    def _write_tokens(self, generator: Generator, jobs: list[_Job]) -> None:
        was_urgent = generator.urgent
        for _ in range(token_steps(jobs, urgent=was_urgent)):
            if not generator.busy or was_urgent > generator.urgent:  # or a first hop is ready
                break
            generator.step()
            self._observer.decoded()

    @cached_property
    def _blocks(self) -> BlockCache:
        return BlockCache(self.sampler.engine.cache_slots, self.sampler.engine.block)

    def _read_inbox(self) -> bool:
        """Take in arrivals and departures, waiting while there is no work. False once stopped."""
        while not ((self._scheduler or (self.generator and self.generator.busy)) and self._inbox.empty()):
            if (job := self._inbox.get()) is None:
                return False
            if not isinstance(job, _Job):
                job()
            elif job.future.done() or (job.sentence and job.sentence.released):
                self._drop(job)
            else:
                if job.sentence and not job.reserved:
                    job.reserved = self._blocks.reserve(job.sentence, job.task, last=job.last)
                    job.frames -= job.reserved.start * job.sequences
                self._scheduler.add(job)
            if not self._scheduler:
                self.times.rest()
        return True

    def _drop(self, job: _Job) -> None:
        self._scheduler.remove(job)
        job.future.cancel()
        job.flow = job.prepared = None

    def _release(self, sentence: Sentence) -> None:
        """No step may write to its slots once another sentence has them."""
        for job in [job for job in self._scheduler if job.sentence is sentence]:
            self._drop(job)
        self._blocks.release(sentence)

    def _step(self, jobs: list[_Job]) -> None:
        try:
            flows = [job.flow or self._start(job) for job in jobs]
            self.sampler.step(flows)
        except torch.OutOfMemoryError:
            self._after_out_of_memory(jobs)
            return
        self._observer.stepped(sum(job.frames for job in jobs), len(jobs))
        for job, flow in zip(jobs, flows, strict=True):
            job.had_neighbours |= len(jobs) > 1
            job.steps = len(job.task.times) - 1 - flow.step
            if flow.done:
                self._scheduler.remove(job)
                job.flow = None
                self._collector.run(0, partial(self._deliver, job, self.sampler.finish(flow)))

    def _start(self, job: _Job) -> Flow:
        job.flow = self.sampler.start(job.prepared or self.sampler.prepare(job.task), job.reserved)
        job.prepared = None
        self._end_stage(job, "queue")
        return job.flow

    def _after_out_of_memory(self, jobs: list[_Job]) -> None:
        """Only a chunk that does not fit by itself fails."""
        for job in jobs:
            job.alone = True
        if len(jobs) == 1:
            self._scheduler.remove(jobs[0])
            fail(jobs[0].future, OutOfMemoryError(f"out of GPU memory for a chunk of {jobs[0].task.frames} frames"))

    def _deliver(self, job: _Job, collect: Callable[[], Tensor]) -> None:
        try:
            mel = collect()
            self._end_stage(job, "sampler")
            if np.isfinite(mel.numpy()).all():
                resolve(job.future, mel)
            elif job.had_neighbours:  # NaN crosses an attention mask, so the fault may be a neighbour's
                job.alone, job.had_neighbours, job.steps = True, False, len(job.task.times) - 1
                self._inbox.put(job)
            else:
                precision = self.sampler.engine.precision
                fail(
                    job.future, NonFiniteError(f"the model's result for {len(mel)} frames is not finite in {precision}")
                )
        except BaseException as error:
            self._die(error)

    def _end_stage(self, job: _Job, stage: str) -> None:
        began, job.since = job.since, time.monotonic()
        self._observer.staged(stage, job.since - began)
        job.span.stage(stage, job.since - began)
