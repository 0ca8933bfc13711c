"""What flow steps cost on this device, learned from how long they take. It reads no clock."""

import math

from f5serve.core import limits

ATTENTION_FRAMES = 2_500  # the length at which attention costs about as much as the rest of a block
FULL_STEP = 7_000  # the weight of a step on a GPU that is full of streams, unless its sequences are very short
MEMORY_STEPS = 512
COLD_STEPS, TRUSTED_STEPS = 4, 32  # the first are left out, and the next are needed before anything is known
_STALL = 4  # a step that takes over this many times too long met some delay that will not come again


def weight(frames: float, sequences: int) -> float:
    """What one step of a chunk adds to a batch, in any device's proportions. `frames` are of all its sequences."""
    return frames * (1 + frames / sequences / ATTENTION_FRAMES)


class StepTimes:
    """A line through the latest steps' weights and times. One thread notes them, and any may read the result.

    A step's time runs until the next step's, so it includes the language model's turn, the vocoder's and the host's.
    """

    def __init__(self) -> None:
        self.fixed = self.slope = 0.0  # seconds for any step, and for each unit of its weight
        self.rate = 0.0  # seconds for a unit of weight when the device is full; 0 until enough steps have been seen
        self.usual = 0.0  # seconds for a step, on average
        self._count = -COLD_STEPS
        self._weight = self._variance = self._covariance = self._sequences = 0.0
        self._running: tuple[float, float, int] | None = None

    def began(self, now: float, weight: float, sequences: int) -> None:
        """The device has finished one step, if it had any, and begins one of this weight."""
        if self._running and now > self._running[0]:
            self._note(now - self._running[0], *self._running[1:])
        self._running = now, weight, sequences

    def rest(self) -> None:
        """No step follows the last at once, so its end will not be seen."""
        self._running = None

    def weight_in(self, seconds: float) -> float:
        """Of a step that takes so long. Until that is known, nothing is too heavy."""
        if not self.rate:
            return math.inf
        return (seconds - self.fixed) / max(self.slope, self.rate / 100)

    def _note(self, seconds: float, weight: float, sequences: int) -> None:
        self._count += 1
        if self._count <= 0:
            return
        if self._weight:
            seconds = min(seconds, _STALL * self.usual * max(1.0, weight / self._weight))
        share = 1 / min(self._count, MEMORY_STEPS)
        heavier, slower = weight - self._weight, seconds - self.usual
        self._weight += share * heavier
        self.usual += share * slower
        self._sequences += share * (sequences - self._sequences)
        self._variance = (1 - share) * (self._variance + share * heavier * heavier)
        self._covariance = (1 - share) * (self._covariance + share * heavier * slower)

        # Steps of one size show no slope, and their time is then taken to be in proportion.
        mean, doubt = self.usual / self._weight, (self._weight / 10) ** 2
        self.slope = min(max((self._covariance + doubt * mean) / (self._variance + doubt), 0.0), mean)
        self.fixed = self.usual - self.slope * self._weight
        if self._count >= TRUSTED_STEPS:
            full = min(FULL_STEP, self._weight / self._sequences * limits.MAX_SEQUENCES)
            self.rate = self.slope + self.fixed / max(full, self._weight)
