"""Choose the chunks of the next flow step. It touches no tensor and reads no clock."""

from bisect import insort
from dataclasses import dataclass
from typing import Generic, TypeVar

from f5serve.core import limits

LEAD_SECONDS = 0.4  # about what a chunk's steps take on a busy GPU, so it must start this long before it is due
BULK_TURN = 8  # however much live work waits, a bulk chunk leads one step in this many
MAX_PASSED_OVER = 16  # chunks too large for the room left, before the step goes as it is


@dataclass(eq=False)
class Entry:
    frames: int  # over all its sequences
    sequences: int
    deadline: float
    bulk: bool = False
    opening: bool = False  # a listener is waiting in silence for it
    alone: bool = False  # it must share a step with nothing

    @property
    def start_by(self) -> float:
        return self.deadline if self.opening else self.deadline - LEAD_SECONDS


E = TypeVar("E", bound=Entry)


class Scheduler(Generic[E]):
    """Earliest deadline first, live before bulk, within a budget of frames.

    An opening chunk needs all its steps before anything is heard. While there is one, chunks that can wait fill a
    step only as far as `opening_budget`. The first chunk of a step is taken whatever its size.
    """

    def __init__(self, frame_budget: int, opening_budget: int) -> None:
        self._frame_budget, self._opening_budget = frame_budget, min(opening_budget, frame_budget)
        self._live: list[E] = []
        self._bulk: list[E] = []
        self._steps_without_bulk = 0

    def __len__(self) -> int:
        return len(self._live) + len(self._bulk)

    def add(self, entry: E) -> None:
        insort(self._bulk if entry.bulk else self._live, entry, key=lambda other: other.start_by)

    def remove(self, entry: E) -> None:
        """Does nothing if the entry has left already."""
        queue = self._bulk if entry.bulk else self._live
        if entry in queue:
            queue.remove(entry)

    def next_step(self, now: float) -> list[E]:
        """The entries stay queued until they are removed."""
        turn = 1 if self._steps_without_bulk >= BULK_TURN - 1 else 0
        step = self._fill([*self._bulk[:turn], *self._live, *self._bulk[turn:]], now)
        waiting = self._bulk and self._bulk[0] not in step
        self._steps_without_bulk = self._steps_without_bulk + 1 if waiting else 0
        return step

    def _fill(self, queue: list[E], now: float) -> list[E]:
        step = queue[:1]
        if not step or step[0].alone:
            return step
        frames, sequences, opening, passed_over = step[0].frames, step[0].sequences, step[0].opening, 0
        for entry in queue[1:]:
            can_wait = entry.bulk or not (entry.opening or entry.start_by <= now)
            budget = self._opening_budget if opening and can_wait else self._frame_budget
            if (
                not entry.alone
                and frames + entry.frames <= budget
                and sequences + entry.sequences <= limits.MAX_SEQUENCES
            ):
                step.append(entry)
                frames, sequences, opening = (
                    frames + entry.frames,
                    sequences + entry.sequences,
                    opening or entry.opening,
                )
            elif (passed_over := passed_over + 1) == MAX_PASSED_OVER:
                break
        return step
