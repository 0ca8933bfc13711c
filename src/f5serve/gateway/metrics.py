"""Prometheus metrics. They hold nothing that a client wrote."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

_PREFIX = "f5serve_gateway_"
_FIRST_AUDIO_BUCKETS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5, 10, 30)
_USAGE = {
    "requests": "Speech requests that were answered with audio",
    "characters": "The length of those requests' input",
    "audio_seconds": "Speech sent",
}


class GatewayMetrics:
    def __init__(self, keys: Iterable[str], models: Iterable[str], buffered: Callable[[], int]) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.requests = Counter(_PREFIX + "requests", "HTTP requests", ["route", "status"], registry=self._registry)
        self.failures = Counter(
            _PREFIX + "speech_failures", "Speech cut short or refused", ["model", "cause"], registry=self._registry
        )
        self.first_audio = Histogram(
            _PREFIX + "first_audio_seconds",
            "From a streamed request's arrival to its first audio",
            ["model"],
            buckets=_FIRST_AUDIO_BUCKETS,
            registry=self._registry,
        )
        self.audio = Counter(_PREFIX + "audio_seconds", "Speech sent", ["model"], registry=self._registry)
        self.open_streams = Gauge(_PREFIX + "open_streams", "Speech under way", ["model"], registry=self._registry)
        held = Gauge(_PREFIX + "buffered_bytes", "Reserved by large uploads and whole replies", registry=self._registry)
        held.set_function(buffered)
        # Each starts at zero, since Prometheus cannot see the increase that creates a series.
        self.usage = {labels: dict.fromkeys(_USAGE, 0.0) for labels in product(keys, models)}

    def report(self, key: str | None) -> bytes:
        """With the usage of one key, or of all."""
        usage = {labels: counts for labels, counts in self.usage.items() if key in (None, labels[0])}
        return generate_latest(self._registry) + generate_latest(_Usage(usage))


class _Usage(Collector):
    def __init__(self, usage: dict[tuple[str, str], dict[str, float]]) -> None:
        self._usage = usage

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _USAGE.items():
            family = CounterMetricFamily(f"{_PREFIX}usage_{name}", meaning, labels=["key", "model"])
            for labels, counts in self._usage.items():
                family.add_metric(labels, counts[name])
            yield family
