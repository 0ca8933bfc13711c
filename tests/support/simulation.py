"""Listeners on a modelled GPU, in virtual time, over the real chunker, scheduler and load."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from heapq import heappop, heappush
from itertools import count

import numpy as np

from f5serve.audio.encode import held_back
from f5serve.bench.report import DRY_SECONDS
from f5serve.bench.workloads import listener_texts
from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.runtime.load import Load, Owed
from f5serve.runtime.scheduler import Scheduler, Work, token_steps
from f5serve.runtime.step_times import StepTimes
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.streaming.stream import STREAM_AHEAD
from f5serve.text.pace import Pace

PACE = Pace(
    4.352, "Good morning, everyone. Today we will walk along the river.", F5_TTS.frame_rate
)  # the bundled voice
PROMPT = round(PACE.seconds * PACE.frame_rate)
OPTIONS = Options(seed=0).over(F5_TTS.defaults)
RETRY_SECONDS = 1.0
UNPLAYED_SECONDS = 0.085  # of an mp3 stream's audio, on average, until its last chunk


@dataclass(frozen=True)
class Gpu:
    """In seconds. The defaults are an H100's in float16."""

    row: float = 6.7e-7
    fixed: float = 0.52e-3
    attention: float = 2.3e-10  # for each pair of frames in a sequence
    slower: float = 1.0
    chunk: float = 0.6e-3  # the text encoder and the vocoder
    way: float = 4e-3  # between the listener and the engine, in each direction

    def step(self, works: Sequence[Work]) -> float:
        each = (work.frames * (self.row + self.attention * work.frames / work.sequences) for work in works)
        return self.slower**0.5 * self.fixed + self.slower * max(sum(each), 1500 * self.row)


FP16 = Gpu()


@cache
def plans(workload: str, speed: float = 1.0) -> list[list[Chunk]]:
    """The listeners' workloads, or "books", which outlast any run."""
    texts = listener_texts("paragraphs" if workload == "books" else workload)
    texts = [" ".join(texts[at : at + 12]) for at in range(4)] if workload == "books" else texts
    return [list(plan_chunks(text, PACE, replace(OPTIONS, speed=speed), F5_TTS, streaming=True)) for text in texts]


@dataclass(eq=False)
class Request:
    stream: str
    text: int
    chunks: list[Chunk]
    asked: float
    first_audio: float = 0.0
    dry: float = 0.0
    heard_until: float = 0.0
    submitted: int = 0
    read: int = 0
    made: set[int] = field(default_factory=set)


@dataclass(eq=False, kw_only=True)
class _Job(Work):
    done: Callable[[], None]


@dataclass
class Result:
    refused: int
    dry: float  # the share of accepted requests
    median: float  # of first audio, after the ramp
    p95: float
    playing: float  # listeners, on average after the ramp
    load: float  # as the server gives it, likewise
    bulk: float  # chunks a second, likewise

    @property
    def holds(self) -> bool:
        return not self.refused and self.dry < 0.005 and self.p95 <= 0.12


class Simulation:
    """Each listener plays its mp3 and then asks again. It follows `AudioStream` and `Worker._loop`."""

    held_back = held_back("mp3", F5_TTS.sample_rate, F5_TTS.sample_rate)

    def __init__(
        self, gpu: Gpu, workload: str, *, refuses: bool = True, bulk: int = 0, seed: int = 0, speed: float = 1.0
    ) -> None:
        self.gpu, self.plans, self.random = gpu, plans(workload, speed), random.Random(seed)
        self.times = StepTimes()
        self.scheduler: Scheduler[_Job] = Scheduler(Settings.frame_budget, self.times)
        self.load = Load(self.times, refuses=refuses)
        self.now = self._gpu_free = self._step_ends = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._is_idle = True
        self._requests: list[Request] = []
        self._pieces: list[tuple[float, float]] = []
        self._shares: list[float] = []
        self._bulk_ends: list[float] = []
        self._refused = 0
        for _ in range(bulk):
            self._add_bulk()

    def run(self, listeners: int, seconds: float = 90.0, ramp: float | None = None) -> Result:
        """They join evenly over `ramp`, or else as if each were midway through some text already."""
        lengths = [sum(chunk.total_seconds for chunk in plan) for plan in self.plans]
        for listener in range(listeners):
            (text,) = self.random.choices(range(len(lengths)), lengths)
            joins = self.random.random() * lengths[text] if ramp is None else listener * ramp / listeners
            self._at(joins, partial(self._ask, text + 1))
        ramp = ramp or float(np.mean(lengths))
        end = ramp + seconds
        for second in range(int(ramp), int(end)):
            self._at(second, lambda: self._shares.append(self.load.share(self.now)))
        while self._events and self._events[0][0] < end:
            self.now, _, event = heappop(self._events)
            event()
        begun = [each for each in self._requests if each.read]
        waits = [each.first_audio for each in begun if each.asked >= ramp] or [each.first_audio for each in begun]
        starving = [end - each.heard_until if each.read < len(each.chunks) else 0.0 for each in begun]
        return Result(
            self._refused,
            float(np.mean([each.dry + max(0, late) > DRY_SECONDS for each, late in zip(begun, starving, strict=True)])),
            *np.percentile(waits, [50, 95]),
            sum(max(0, min(stop, end) - max(start, ramp)) for start, stop in self._pieces) / seconds,
            float(np.mean(self._shares)),
            sum(at >= ramp for at in self._bulk_ends) / seconds,
        )

    def _at(self, time: float, event: Callable[[], None]) -> None:
        heappush(self._events, (time, next(self._order), event))

    def _travel(self, event: Callable[[], None]) -> None:
        """The host's threads wait for each other when there is much to do."""
        delay = self.gpu.way * (1 + self.random.expovariate(1) * min(len(self.scheduler), 4) / 10)
        self._at(self.now + delay, event)

    def _ask(self, text: int) -> None:
        self._submit(Request(str(next(self._order)), text, self.plans[text % len(self.plans)], self.now))

    def _submit(self, request: Request) -> None:
        waiting = sum(chunk.total_seconds for chunk in request.chunks[request.read : request.submitted])
        ahead = max(0.0, request.heard_until + UNPLAYED_SECONDS * bool(request.read) - self.now) + waiting
        due_in = max(0.0, ahead - self.held_back)
        self._travel(partial(self._arrive, request, request.chunks[request.submitted], due_in))
        request.submitted += 1

    def _arrive(self, request: Request, chunk: Chunk, due_in: float) -> None:
        first = chunk.index == 0
        chunk = replace(chunk, stream=request.stream, due_in=due_in, first=first, continues=not chunk.last)
        owed = self._owed(replace(chunk, held_back=self.held_back * first))
        try:
            self.load.add(owed, self.now, is_new=first)
        except BusyError:
            self._refused += 1
            self._at(self.now + 2 * self.gpu.way + RETRY_SECONDS, partial(self._ask, request.text))
            return
        if first:
            self._requests.append(request)
        self._begin(request, chunk, owed)

    def _owed(self, chunk: Chunk) -> Owed:
        return Owed.of(chunk, PACE, PROMPT, self.now, in_parts=False)

    def _begin(self, request: Request, chunk: Chunk, owed: Owed) -> None:
        frames = PROMPT + round(chunk.seconds * chunk.tempo * PACE.frame_rate)
        made = partial(self._made, request, chunk, owed)
        self._add(frames, OPTIONS.steps, made, deadline=owed.due, first=chunk.first)

    def _made(self, request: Request, chunk: Chunk, owed: Owed) -> None:
        self.load.remove(owed, self.now, chunk.seconds)
        self._travel(partial(self._hear, request, chunk.index))

    def _hear(self, request: Request, index: int) -> None:
        request.made.add(index)
        while request.read in request.made:
            if request.read:
                request.dry += max(0.0, self.now - request.heard_until)
            else:
                request.first_audio = self.now - request.asked
            start = max(self.now, request.heard_until)
            flushed = (request.read == len(request.chunks) - 1) - (request.read == 0)
            request.heard_until = start + request.chunks[request.read].total_seconds + flushed * UNPLAYED_SECONDS
            self._pieces.append((start, request.heard_until))
            request.read += 1
            if request.read == len(request.chunks):
                self._at(request.heard_until, partial(self._ask, request.text + 1))
        while request.submitted < min(len(request.chunks), request.read + STREAM_AHEAD):
            self._submit(request)

    def _add_bulk(self) -> None:
        self._bulk_ends.append(self.now)
        self._add(2_000, OPTIONS.steps, self._add_bulk, deadline=self.now + 17.0, bulk=True)

    def _add(self, frames: int, steps: int, done: Callable[[], None], **work) -> None:
        self.scheduler.add(_Job(2 * frames, 2, steps=steps, done=done, **work))
        self._wake()

    def _wake(self) -> None:
        if self._is_idle:
            self._is_idle = False
            self._at(self.now, self._turn)

    def _turn(self) -> None:
        """One step is launched, and then the one before it is waited for."""
        if not (jobs := self.scheduler.next_step(self.now)):
            self._after(jobs)
            return
        seconds = self.gpu.step(jobs) * self.random.uniform(0.95, 1.05)
        earlier = max(self.now, self._step_ends)
        self._step_ends = self._gpu_free = max(self.now, self._gpu_free) + seconds
        for job in jobs:
            job.steps -= 1
            if not job.steps:
                self.scheduler.remove(job)
                self._gpu_free += self.gpu.chunk * self.gpu.slower
                self._at(self._gpu_free, job.done)
        self._at(earlier, partial(self._waited, jobs))

    def _waited(self, jobs: list[_Job]) -> None:
        self.times.began(self.now, sum(job.weight for job in jobs), 2 * len(jobs))
        self._after(jobs)

    def _after(self, jobs: list[_Job]) -> None:
        self._is_idle = not self.scheduler
        if self._is_idle:
            self.times.rest()
        else:
            self._turn()


@dataclass(eq=False)
class _Sentence:
    request: Request
    owed: Owed
    due: float
    tokens: int = 0
    hops: int = 0
    is_solving: bool = False


class CosyVoice(Simulation):
    """Every request is one sentence of 160 tokens, in hops. The token step's time is fitted to an H100's limits."""

    HOPS = (34, 50, 100, 136)  # frames, at 50 a second
    PACE = Pace(5.32, PACE.transcript, 50.0)
    SLOTS, TOKENS = 128, 160

    def __init__(self, gpu: Gpu, *, refuses: bool = True, seed: int = 0) -> None:
        super().__init__(gpu, "replies", refuses=refuses, seed=seed)
        options = replace(OPTIONS, steps=10)
        self.plans = [[Chunk("Hi.", options, at, frames / 50, last=not at) for at, frames in enumerate(self.HOPS)]]
        self._writing: list[_Sentence] = []

    def _submit(self, request: Request) -> None:
        """Its hops stand for chunks, but are all asked for at once."""
        super()._submit(request)
        request.submitted = len(self.HOPS)

    def _owed(self, chunk: Chunk) -> Owed:
        return Owed.of(chunk, self.PACE, 0, self.now, in_parts=True)

    def _begin(self, request: Request, chunk: Chunk, owed: Owed) -> None:
        self._writing.append(_Sentence(request, owed, self.now))
        self._wake()

    def _advance(self, sentence: _Sentence) -> None:
        hop = sentence.hops
        if not sentence.is_solving and hop < len(self.HOPS) and sentence.tokens >= self._tokens_for(hop):
            sentence.is_solving, due = True, sentence.due + max(0.0, sum(self.HOPS[:hop]) / 50 - self.held_back)
            self._add(self.HOPS[hop], 10, partial(self._solved, sentence), deadline=due, first=not hop)

    def _tokens_for(self, hop: int) -> int:
        return min(self.TOKENS, sum(self.HOPS[: hop + 1]) // 2 + 3)

    def _solved(self, sentence: _Sentence) -> None:
        hop, sentence.hops, sentence.is_solving = sentence.hops, sentence.hops + 1, False
        note = self.load.remove if sentence.hops == len(self.HOPS) else self.load.sent
        note(sentence.owed, self.now, self.HOPS[hop] / 50)
        self._travel(partial(self._hear, sentence.request, hop))
        self._advance(sentence)

    def _is_urgent(self) -> bool:
        return bool(self._writing) and self._writing[-1].tokens < self._tokens_for(0)

    def _after(self, jobs: list[_Job]) -> None:
        if not self._writing:
            super()._after(jobs)
            return
        was_urgent, launched = self._is_urgent(), self.now
        for _ in range(token_steps(jobs, urgent=was_urgent)):
            if not self._writing or was_urgent > self._is_urgent():
                break
            running, launched = self._writing[: self.SLOTS], max(self.now, self._gpu_free)
            self._step_ends = self._gpu_free = launched + self.gpu.slower * (0.67e-3 + 4e-6 * len(running))
            for sentence in running:
                sentence.tokens += 1
                self._advance(sentence)
            self._writing = [each for each in self._writing if each.tokens < self.TOKENS]
        if not self.scheduler:
            self.times.rest()
        self._at(launched, self._turn)
