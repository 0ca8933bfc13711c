"""Choose the chunks of the next flow step. It touches no tensor and reads no clock."""

from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from f5serve.core import limits

LEAD_SECONDS = 0.4  # about what a chunk's steps take on a busy GPU, so it must start this long before it is due
BULK_TURN = 8  # however much live work waits, a bulk chunk leads one step in this many
MAX_PASSED_OVER = 16  # chunks too large for the room left, before the step goes as it is
TOKEN_STEPS, URGENT_TOKEN_STEPS = 2, 8  # of a language model, after each flow step


@dataclass(eq=False)
class Work:
    frames: int  # over all its sequences
    sequences: int
    deadline: float
    bulk: bool = False
    first: bool = False  # a listener is waiting in silence for it
    alone: bool = False  # it must share a step with nothing

    @property
    def start_by(self) -> float:
        return self.deadline if self.first else self.deadline - LEAD_SECONDS


def token_steps(step: Sequence[Work], *, urgent: bool) -> int:
    """How many steps a language model takes after this flow step. It is `urgent` if a listener waits for it in silence.

    Otherwise it takes few, so that its batch grows: a large one costs little more than a small one.
    """
    if any(work.first for work in step):
        return TOKEN_STEPS if urgent else 0
    return URGENT_TOKEN_STEPS if urgent else TOKEN_STEPS


W = TypeVar("W", bound=Work)


class Scheduler(Generic[W]):
    """Earliest deadline first, live before bulk, within a budget of frames.

    A stream's first chunk needs all its steps before anything is heard. While there is one, chunks that can wait fill a
    step only as far as `first_budget`. The leading chunk of a step is taken whatever its size.
    """

    def __init__(self, frame_budget: int, first_budget: int) -> None:
        self._frame_budget, self._first_budget = frame_budget, min(first_budget, frame_budget)
        self._live: list[W] = []
        self._bulk: list[W] = []
        self._steps_without_bulk = 0

    def __len__(self) -> int:
        return len(self._live) + len(self._bulk)

    def __iter__(self) -> Iterator[W]:
        return iter(self._live + self._bulk)

    def add(self, work: W) -> None:
        insort(self._bulk if work.bulk else self._live, work, key=lambda other: other.start_by)

    def remove(self, work: W) -> None:
        """Does nothing if the work has left already."""
        queue = self._bulk if work.bulk else self._live
        if work in queue:
            queue.remove(work)

    def next_step(self, now: float) -> list[W]:
        """The work stays queued until it is removed."""
        turn = 1 if self._steps_without_bulk >= BULK_TURN - 1 else 0
        step = self._fill([*self._bulk[:turn], *self._live, *self._bulk[turn:]], now)
        waiting = self._bulk and self._bulk[0] not in step
        self._steps_without_bulk = self._steps_without_bulk + 1 if waiting else 0
        return step

    def _fill(self, queue: list[W], now: float) -> list[W]:
        step = queue[:1]
        if not step or step[0].alone:
            return step
        frames, sequences, first, passed_over = step[0].frames, step[0].sequences, step[0].first, 0
        for work in queue[1:]:
            can_wait = work.bulk or not (work.first or work.start_by <= now)
            budget = self._first_budget if first and can_wait else self._frame_budget
            if not work.alone and frames + work.frames <= budget and sequences + work.sequences <= limits.MAX_SEQUENCES:
                step.append(work)
                frames, sequences, first = frames + work.frames, sequences + work.sequences, first or work.first
            elif (passed_over := passed_over + 1) == MAX_PASSED_OVER:
                break
        return step
