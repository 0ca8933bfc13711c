"""Notice a model that lives, and holds work, but has stopped moving it."""

import sys
import threading
import time
import traceback
from collections.abc import Callable

from f5serve.core.errors import EngineDeadError

STALL_SECONDS = {"cuda": 60.0, "cpu": 600.0}  # one step of a stock model can take a minute on a CPU


class Watchdog:
    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self.moved()

    def moved(self) -> None:
        self._since = time.monotonic()

    def start(self, pending: Callable[[], int], seconds: float) -> None:
        self.moved()
        threading.Thread(target=self._watch, args=(pending, seconds), name="f5serve-watchdog", daemon=True).start()

    def _watch(self, pending: Callable[[], int], seconds: float) -> None:
        while time.monotonic() - self._since < seconds:
            time.sleep(seconds / 60)
            if not pending():
                self.moved()
        places = {"".join(traceback.format_stack(frame, limit=3)) for frame in sys._current_frames().values()}
        stalled = f"it holds {pending()} requests, and none has moved for {seconds:g} s. Its threads are at:\n"
        self._fail(EngineDeadError(stalled + "\n".join(sorted(places))))
