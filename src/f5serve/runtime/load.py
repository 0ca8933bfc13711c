"""How full the device is with live work, and whether one more listener would make others run dry. It reads no clock."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError
from f5serve.families.base import guidance_weights
from f5serve.runtime.playing import Ongoing, Playing
from f5serve.runtime.step_times import StepTimes, weight
from f5serve.streaming.budgets import GROWTH
from f5serve.text.pace import Pace

# Each chunk must be expected this long before it is due. The second holds for a while after a refusal: a passing
# peak may use nearly all the slack, but a server that stayed at that edge would often fall over it.
MARGIN_SECONDS, FULL_MARGIN_SECONDS = 0.1, 0.4
FULL_MARGIN_STEPS = 8  # and as long as so many steps take, which matters on a slow GPU
FULL_SECONDS = 5.0
GRACE_SECONDS = 0.6  # for a chunk that was due on arrival, or nearly: refusing others would not have saved it
AWAITED_SECONDS = 0.25  # for a second chunk, which is sent once the first is heard. After that, it went elsewhere
MOST_ONGOING = 0.98  # of the device, for streams with more to come. Their later chunks are in no queue yet
STUCK_CHUNKS, STUCK_SECONDS = 4, 0.1  # so many, so near running dry, show a delay that step times do not
MOST_VOCODING = 64  # live chunks or parts in the vocoder's queue. So many show that it is full before the engine is
IDLE_SECONDS = 5.0  # with no chunk at all, after which earlier streams are taken to have hung up
PART_SECONDS = 2.0  # of a chunk in parts, about this much is due at a time
NEXT_SECONDS, LONGEST_SECONDS = 10.0, 17.0  # the most that a second chunk is taken to be: heard, and as it is spoken
_HOP_MEMORY = 0.99


class Demand(NamedTuple):
    work: float  # a step's weight, times the steps
    seconds: float  # of audio, as it is heard

    @classmethod
    def of(cls, frames: float, branches: int, steps: int, seconds: float) -> "Demand":
        return cls(weight(frames * branches, branches) * steps, seconds)

    @property
    def pace(self) -> float:
        return self.work / self.seconds


@dataclass(eq=False)
class Owed:
    """A live chunk whose audio is not all made."""

    stream: str
    due: float  # when its next audio is needed
    demand: Demand  # for that audio
    following: Demand  # about what its stream would ask for after that
    first: bool  # a listener is waiting in silence for it
    continues: bool
    in_parts: bool
    held_back: float = 0.0  # seconds of its first audio, which cannot be played until more comes
    excused_until: float = 0.0  # it cannot be expected any sooner
    # If no block is cached, each hop costs more than the one before. This is the latest, and whether any follows it.
    hop: Demand = Demand(0.0, 0.0)  # noqa: RUF009
    hop_follows: bool = False

    @classmethod
    def of(cls, chunk: Chunk, pace: Pace, prompt: int, now: float, *, in_parts: bool) -> "Owed":
        """Before any work is done for it. `prompt` is the voice's frames, which a chunk in parts finds cached."""
        branches, steps = len(guidance_weights(chunk.options.cfg_strength or 0.0)), chunk.options.steps or 1

        def demand(seconds: float) -> Demand:
            """For so many seconds as the model speaks them."""
            frames = seconds * pace.frame_rate + (0 if in_parts else prompt)
            return Demand.of(frames, branches, steps, seconds / chunk.tempo)

        if in_parts:
            own, following = PART_SECONDS / 2 if chunk.first else PART_SECONDS, PART_SECONDS
        else:
            own = pace.seconds_for(chunk.text, chunk.options)
            following = min(GROWTH * own, NEXT_SECONDS * chunk.tempo, LONGEST_SECONDS) if chunk.first else own
        due, demands = now + chunk.due_in, (demand(own), demand(following))
        return cls(chunk.stream, due, *demands, chunk.first, chunk.continues, in_parts, chunk.held_back)

    @property
    def has_more(self) -> bool:
        return self.continues or self.in_parts


class Load:
    """It goes by chunks, since a stream's chunks may be spread over several replicas. Thread-safe."""

    def __init__(self, times: StepTimes, *, refuses: bool) -> None:
        self._times, self._refuses = times, refuses
        self._lock = threading.Lock()
        self._open: set[Owed] = set()
        self._awaited: dict[str, tuple[float, Owed]] = {}  # by stream: until when, and its first chunk, which is made
        self._playing, self._ongoing = Playing(), Ongoing()
        self._full_until = self._busy_at = self._counted_at = -math.inf
        self._hop_weight = self._new_weight = 1.0
        self._vocoding = 0

    def share(self, now: float) -> float:
        """Of the device's time, for the live audio that is being heard. A stream that runs ahead counts no more."""
        with self._lock:
            return self._playing.pace(now) * self._times.rate

    def add(self, owed: Owed, now: float, *, is_new: bool) -> None:
        """Raises BusyError if it `is_new`, which means that it begins a live stream, and there is no room for that."""
        with self._lock:
            if not self._open and now > self._busy_at + IDLE_SECONDS:
                self._ongoing = Ongoing()
            self._awaited = {
                name: each for name, each in self._awaited.items() if name != owed.stream and now < each[0]
            }
            is_judged = is_new and self._refuses
            if is_judged or now > self._counted_at + IDLE_SECONDS:
                self._counted_at = now
                ongoing = self._ongoing.pace(now, {each.stream for each in self._open})
            if is_judged and not self._has_room(owed, ongoing * self._times.rate, now):
                self._full_until = now + FULL_SECONDS
                raise BusyError("The GPU is full: another live stream would starve those playing. Try again shortly")
            self._open.add(owed)
            before = [each for each in self._open if each.first] if owed.first else [owed]
            owed.excused_until = now + GRACE_SECONDS + 2 * sum(self._cost(each, each.demand.work) for each in before)

    def sent(self, owed: Owed, now: float, seconds: float) -> None:
        """A part of its audio is made."""
        with self._lock:
            if owed in self._open:
                self._play(owed, now, seconds)

    def remove(self, owed: Owed, now: float, seconds: float) -> None:
        """The rest of its audio is made, which is none if it failed or was cancelled."""
        with self._lock:
            self._open.remove(owed)
            self._busy_at = now
            if owed.first and owed.continues and seconds:
                self._awaited[owed.stream] = now + AWAITED_SECONDS, owed
            self._play(owed, now, seconds)
            if not (seconds and owed.continues):
                self._ongoing.end(owed.stream)

    def vocoding(self, change: int) -> None:
        """So many more live chunks or parts are with the vocoder."""
        with self._lock:
            self._vocoding += change

    def hop_begun(self, owed: Owed, hop: Demand, *, last: bool) -> None:
        """On an engine with no cache of blocks, where the usual hop's cost would be too little late in a sentence."""
        with self._lock:
            owed.hop, owed.hop_follows = hop, not last

    def hopped(self, frames: int, new: int) -> None:
        """A hop solved so many frames for its new ones. They are more if the clip or earlier blocks were not cached."""
        with self._lock:
            self._hop_weight = _HOP_MEMORY * self._hop_weight + weight(frames, 1)
            self._new_weight = _HOP_MEMORY * self._new_weight + weight(new, 1)

    def _play(self, owed: Owed, now: float, seconds: float) -> None:
        start, held_back = max(now, owed.due), owed.held_back if owed.first and owed.has_more else 0.0
        owed.due, owed.first = start + max(seconds - held_back, seconds / 2), False
        if seconds:
            self._playing.add(now, start, owed.due, self._scale(owed) * owed.demand.pace)
            self._ongoing.add(owed.stream, now, start, owed.due, self._scale(owed) * owed.following.pace)

    def _scale(self, owed: Owed) -> float:
        return self._hop_weight / self._new_weight if owed.in_parts else 1.0

    def _cost(self, owed: Owed, work: float) -> float:
        return work * self._scale(owed) * self._times.rate

    def _next_cost(self, owed: Owed) -> float:
        return max(self._cost(owed, owed.demand.work), owed.hop.work * self._times.rate)

    def _has_room(self, new: Owed, ongoing: float, now: float) -> bool:
        if not self._open and not ongoing:
            return True
        stuck = sum(now > max(each.due - STUCK_SECONDS, each.excused_until) for each in self._open)
        if stuck >= STUCK_CHUNKS or self._vocoding >= MOST_VOCODING:
            return False
        firsts = [each for each in (*self._open, new) if each.first]
        starting = sum(self._cost(each, each.following.pace) for each in firsts if each.has_more)
        return ongoing + starting <= MOST_ONGOING and self._is_feasible(firsts, now)

    def _is_feasible(self, firsts: list[Owed], now: float) -> bool:
        """Whether every chunk would be on time, if first chunks go now and the rest in order of deadline."""
        margin = (
            FULL_MARGIN_SECONDS + FULL_MARGIN_STEPS * self._times.usual if now < self._full_until else MARGIN_SECONDS
        )
        busy = sum(map(self._next_cost, firsts))
        later = [(each.due - now, self._next_cost(each)) for each in self._open if not each.first]
        later += [
            (each.due - now + each.hop.seconds, self._next_cost(each))
            for each in self._open
            if each.hop_follows and not each.first
        ]
        later += [
            (busy + each.demand.seconds, self._cost(each, each.following.work)) for each in firsts if each.has_more
        ]
        later += [(each.due - now, self._cost(each, each.following.work)) for _, each in self._awaited.values()]
        for left, cost in sorted(later):
            busy += cost
            if busy > max(left - margin, GRACE_SECONDS - min(margin, FULL_MARGIN_SECONDS)):
                return False
        return True
