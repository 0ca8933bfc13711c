"""The thread that runs the flow steps, and the thread that hands their results back."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue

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
from f5serve.runtime.sampler import Flow, Prepared, Sampler
from f5serve.runtime.scheduler import Scheduler, Work

log = logging.getLogger(__name__)

GPU_FIRST_BUDGET = 3_072
UNTRACED = Span()


@dataclass(eq=False, kw_only=True)
class _Job(Work):
    task: FlowTask
    span: Span
    future: Future[Tensor] = field(default_factory=Future)
    prepared: Prepared | None = None
    flow: Flow | None = None
    since: float = field(default_factory=time.monotonic)  # when its present stage began
    had_neighbours: bool = False


class Worker:
    """Batches tasks by flow step. Every method may be called from any thread."""

    def __init__(self, open_sampler: Callable[[], Sampler], observer: Observer | None = None) -> None:
        """Blocks until `open_sampler` has run on the worker's thread, and raises what it raises."""
        self.error: F5ServeError | None = None  # why the engine died, if it has
        self._observer = observer or Observer()
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()  # a job comes again when it ends or must be redone
        self._lock = threading.Lock()
        self._pending: dict[Future[Tensor], _Job] = {}
        self._refusal: F5ServeError | None = None
        self._collector = PriorityPool(1, "f5serve-collector")
        opened: Future[Sampler] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(open_sampler, opened), name="f5serve-engine", daemon=True
        )
        self._thread.start()
        self.sampler = opened.result()

    def solve(
        self, task: FlowTask, *, due_in: float = 0.0, first: bool = False, bulk: bool = False, span: Span = UNTRACED
    ) -> Future[Tensor]:
        """The task's mel, [frames, channels] on the CPU with the prompt first. Cancel the future to drop the work."""
        job = _Job(
            frames=task.frames * task.branches,
            sequences=task.branches,
            deadline=time.monotonic() + due_in,
            bulk=bulk,
            first=first,
            task=task,
            span=span,
        )
        if not (bulk or self._refusal):  # bulk work may wait long and in great numbers, so it holds no buffers yet
            job.prepared = self.sampler.prepare(task)
        with self._lock:
            if self._refusal is not None:
                job.future.set_exception(self._refusal)
                return job.future
            self._pending[job.future] = job
        job.future.add_done_callback(self._forget)
        self._inbox.put(job)
        return job.future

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
        for future in pending:
            fail(future, reason)

    def _die(self, cause: BaseException) -> None:
        if self._refusal is None:
            log.error("The engine has stopped", exc_info=cause)
            self.error = EngineDeadError(f"the engine has stopped: {type(cause).__name__}: {cause}")
            self._stop(self.error)
            self._observer.died(self.error)

    def _run(self, open_sampler: Callable[[], Sampler], opened: Future[Sampler]) -> None:
        try:
            self.sampler = open_sampler()
        except BaseException as error:
            opened.set_exception(error)
            return
        del open_sampler  # and with it the checkpoint's copy on the host
        opened.set_result(self.sampler)
        try:
            self._loop()
        except BaseException as error:
            self._die(error)

    def _loop(self) -> None:
        engine = self.sampler.engine
        if engine.device.type == "cuda":
            torch.cuda.set_device(engine.device)
            self._scheduler: Scheduler[_Job] = Scheduler(engine.frame_budget, GPU_FIRST_BUDGET)
        else:
            self._scheduler = Scheduler(CPU_FRAME_BUDGET, 0)
        wait_for_last = self.sampler.mark()
        while self._read_inbox():
            self._step(self._scheduler.next_step(time.monotonic()))
            # One step runs while the next is prepared. Any further ahead, and new chunks would wait longer.
            wait_for_last, wait = self.sampler.mark(), wait_for_last
            wait()

    def _read_inbox(self) -> bool:
        """Take in arrivals and departures, waiting while there is no work. False once stopped."""
        while not (self._scheduler and self._inbox.empty()):
            if (job := self._inbox.get()) is None:
                return False
            if job.future.done():
                self._scheduler.remove(job)
                job.flow = job.prepared = None
            else:
                self._scheduler.add(job)
        return True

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
            if flow.done:
                self._scheduler.remove(job)
                job.flow = None
                self._collector.run(0, partial(self._deliver, job, self.sampler.finish(flow)))

    def _start(self, job: _Job) -> Flow:
        job.flow = self.sampler.start(job.prepared or self.sampler.prepare(job.task))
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
                job.alone, job.had_neighbours = True, False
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
