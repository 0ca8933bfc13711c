"""Keep the load told of one chunk's audio, from whichever threads bring it."""

import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from f5serve.families.base import FlowTask
from f5serve.runtime.load import Demand, Load, Owed


class Tally:
    def __init__(self, load: Load, owed: Owed, rate: float, *, is_new: bool) -> None:
        """`rate` is the model's samples in a second as heard. Unless this raises BusyError, `close` must follow."""
        load.add(owed, time.monotonic(), is_new=is_new)
        self._load, self._owed, self._rate = load, owed, rate
        self._sent = self._made = 0  # samples

    def pass_on(self, on_part: Callable[[np.ndarray], None], samples: np.ndarray) -> None:
        self._sent += len(samples)
        self._load.sent(self._owed, time.monotonic(), len(samples) / self._rate)
        on_part(samples)

    def hop_begun(self, task: FlowTask, samples: int, *, last: bool) -> None:
        """All its frames are solved, for so many new samples."""
        hop = Demand.of(task.frames, task.branches, len(task.times) - 1, samples / self._rate)
        self._load.hop_begun(self._owed, hop, last=last)

    def finish(self, audio: Future[np.ndarray]) -> None:
        if not (audio.cancelled() or audio.exception()):
            self._made = len(audio.result())

    def close(self, _: object) -> None:
        self._load.remove(self._owed, time.monotonic(), max(0, self._made - self._sent) / self._rate)
