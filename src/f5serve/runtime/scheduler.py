"""Choose the chunks of the next flow step. It touches no tensor and reads no clock."""

import math
from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from f5serve.core import limits
from f5serve.runtime.step_times import FULL_STEP, StepTimes, weight

# From a first chunk's arrival to its last step. Others share its steps as far as this allows, since a large step is
# more efficient. The second time holds once the queue needs `BUSY_PRESSURE` of the time until its deadlines.
FIRST_SECONDS, BUSY_FIRST_SECONDS = 0.04, 0.058
BUSY_PRESSURE = 0.4
# A new stream waits for the step that runs. So while streams keep arriving, a step is only so large that this share of
# its time is what any step costs.
FIXED_SHARE = 1 / 16
ARRIVING_SECONDS = 1.0
DELIVERY_SECONDS = 0.05  # from a chunk's last step to its listener
LEAD_SECONDS = 0.15  # a later chunk goes ahead of first chunks this long before it is due
PRESSED_SECONDS = 2.0  # a chunk that is due later than this can always wait for a first chunk
LOOK_AHEAD = 48  # chunks whose deadlines are weighed at each step
BULK_TURN, PRESSED_BULK_TURN = 8, 128  # a bulk chunk leads one step in this many, or while live work is urgent
BULK_PRESSURE = 0.4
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
    steps: int = 1  # that it still needs

    @property
    def start_by(self) -> float:
        return self.deadline if self.first else self.deadline - LEAD_SECONDS

    @property
    def weight(self) -> float:
        return weight(self.frames, self.sequences)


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
    step only as far as keeps it prompt. Nor may they make a later chunk miss its deadline. The leading chunk of a step
    is taken whatever its size.
    """

    def __init__(self, frame_budget: int, times: StepTimes) -> None:
        self._frame_budget, self._times = frame_budget, times
        self._live: list[W] = []
        self._bulk: list[W] = []
        self._steps_without_bulk = 0
        self._arriving_until = -math.inf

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
        firsts = [work for work in self._live[:LOOK_AHEAD] if work.first]
        pressure, pressed = self._pressure(now)
        if firsts:
            self._arriving_until = now + ARRIVING_SECONDS
        bulk_turn = PRESSED_BULK_TURN if firsts or pressure > BULK_PRESSURE else BULK_TURN
        turn = 1 if self._steps_without_bulk >= bulk_turn - 1 else 0
        queue = [*self._bulk[:turn], *self._live, *self._bulk[turn:]]
        step = self._fill(queue, now, self._prompt_weight(firsts, now, pressure), pressed)
        waiting = self._bulk and self._bulk[0] not in step
        self._steps_without_bulk = self._steps_without_bulk + 1 if waiting else 0
        return step

    def _pressure(self, now: float) -> tuple[float, float]:
        """The greatest share of the time until a deadline that the work due by then needs.

        With it comes the time by which a chunk must be due, if it is not to wait for a first chunk.
        """
        pressure, pressed, busy = 0.0, now, 0.0
        for work in self._live[:LOOK_AHEAD]:
            busy += work.steps * work.weight * self._times.rate
            if work.first:
                continue
            if busy < (left := work.start_by - now - 2 * self._times.usual):
                pressure = max(pressure, busy / left)
            else:
                pressure, pressed = 1.0, work.deadline
        return pressure, min(pressed, now + PRESSED_SECONDS)

    def _prompt_weight(self, firsts: list[W], now: float, pressure: float) -> float:
        """Of a step that keeps every first chunk prompt."""
        if not (firsts and self._times.rate):
            return 0.0
        seconds = FIRST_SECONDS + (BUSY_FIRST_SECONDS - FIRST_SECONDS) * min(1.0, pressure / BUSY_PRESSURE)
        return self._weight_within(min((work.deadline + seconds - now) / work.steps for work in firsts))

    def _weight_within(self, seconds: float) -> float:
        """A step so light that most of its time is fixed is filled however little time there is."""
        cheap = min(self._times.weight_in(2 * self._times.fixed), FULL_STEP / 2)
        return max(cheap, self._times.weight_in(seconds))

    def _fill(self, queue: list[W], now: float, prompt: float, pressed: float) -> list[W]:
        efficient = max(FULL_STEP, self._times.weight_in(self._times.fixed / FIXED_SHARE))
        most = efficient if now < self._arriving_until else math.inf
        step: list[W] = []
        frames, sequences, used, first, passed_over = 0, 0, 0.0, False, 0
        timely = math.inf  # the weight at which the later chunks in the step still end in time
        for work in queue:
            if work.first:  # in a burst, it is better that some start soon than that all start late
                room = max(prompt, efficient / 2) if first else math.inf
            else:
                room = min(most, prompt) if first and (work.bulk or work.deadline > pressed) else most
            fits = frames + work.frames <= self._frame_budget and sequences + work.sequences <= limits.MAX_SEQUENCES
            # Its room may be passed, as often as it is not reached: the next step makes up for that.
            fits = fits and used + work.weight / 2 <= room and (work.first or used + work.weight <= timely)
            if not step and work.alone:
                return [work]
            if not step or (fits and not work.alone):
                step.append(work)
                frames, sequences = frames + work.frames, sequences + work.sequences
                used, first = used + work.weight, first or work.first
                if work.deadline > now and not (work.first or work.bulk):
                    each = (work.deadline - DELIVERY_SECONDS - now) / (work.steps + 2)  # the device lags the host
                    timely = min(timely, self._weight_within(each))
            elif (passed_over := passed_over + 1) == MAX_PASSED_OVER:
                break
        return step
