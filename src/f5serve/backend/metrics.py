"""Our figures on Triton's /metrics.

Each update of a Triton metric is a round trip to its process. So events are only noted where they happen, and one
thread adds them up and publishes them.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import triton_python_backend_utils as pb

_FLUSH_SECONDS = 0.25
_BUCKETS = [0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0]
_FAMILIES = {
    "request_seconds": ("HISTOGRAM", "Time from a request's arrival to its last audio"),
    "first_audio_seconds": ("HISTOGRAM", "Time from a live stream's arrival to its first audio"),
    "failures_total": ("COUNTER", "Requests that failed"),
    "refusals_total": (
        "COUNTER",
        "Requests turned away because the queue or the GPU was full or the server was stopping",
    ),
    "cancellations_total": ("COUNTER", "Requests that their callers cancelled"),
    "queue_depth": ("GAUGE", "Requests that have a chunk waiting or running"),
    "load": ("GAUGE", "Live work as a share of what the device can do"),
    "open_streams": ("GAUGE", "Requests to f5_tts_stream that have not ended"),
    "audio_seconds_total": ("COUNTER", "Audio delivered"),
    "batch_frames_sum": ("COUNTER", "Mel frames in all flow steps"),
    "batch_frames_count": ("COUNTER", "Flow steps"),
    "stage_seconds_sum": ("COUNTER", "Time spent in each stage"),
    "stage_seconds_count": ("COUNTER", "Passes through each stage"),
    "voice_cache_hits_total": ("COUNTER", "Reference clips found already prepared"),
    "voice_cache_misses_total": ("COUNTER", "Reference clips that had to be prepared"),
}

Series = tuple[str, tuple[tuple[str, str], ...]]  # a family's name, and labels


class Metrics:
    """`note` may be called from any thread, and returns at once."""

    def __init__(self) -> None:
        self._events: deque[tuple[Series, float]] = deque()
        self._gauges: dict[Series, Callable[[], float]] = {}
        self._levels: defaultdict[Series, float] = defaultdict(float)
        self._families: dict[str, Any] = {}
        self._series: dict[Series, Any] = {}
        self._closed = threading.Event()
        self._publisher = threading.Thread(target=self._publish, name="f5serve-metrics", daemon=True)

    def note(self, name: str, value: float = 1.0, **labels: str) -> None:
        """Add to a counter, or observe in a histogram."""
        self._events.append(((name, tuple(labels.items())), value))

    def declare(self, names: Iterable[str], **labels: str) -> None:
        """Show these at zero, so that Prometheus sees their first rise. Call it before `start`."""
        for name in names:
            self._metric((name, tuple(labels.items())))

    def gauge(self, name: str, read: Callable[[], float]) -> None:
        self.declare([name])
        self._gauges[name, ()] = read

    def start(self) -> None:
        """What was noted before now was only warming up."""
        self._events.clear()
        self._publisher.start()

    def close(self) -> None:
        self._closed.set()
        self._publisher.join()
        self._series.clear()  # Triton wants them gone before their families
        self._families.clear()

    def _publish(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            sums: defaultdict[Series, float] = defaultdict(float)
            for _ in range(len(self._events)):
                series, value = self._events.popleft()
                if _FAMILIES[series[0]][0] == "HISTOGRAM":
                    self._metric(series).observe(value)
                else:
                    sums[series] += value
            for series, read in self._gauges.items():  # by their change, since `set` would hold the GIL meanwhile
                if change := read() - self._levels[series]:
                    sums[series] = change
                    self._levels[series] += change
            for series, value in sums.items():
                self._metric(series).increment(value)

    def _metric(self, series: Series) -> Any:
        if series not in self._series:
            name, labels = series
            kind, description = _FAMILIES[name]
            if name not in self._families:
                self._families[name] = pb.MetricFamily(f"f5serve_{name}", description, getattr(pb.MetricFamily, kind))
            self._series[series] = self._families[name].Metric(dict(labels), _BUCKETS if kind == "HISTOGRAM" else None)
        return self._series[series]
