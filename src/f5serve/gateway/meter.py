"""Count one piece of speech in the metrics, in its key's usage and in its record, whatever carries it."""

import asyncio

from f5serve.gateway.errors import HUNG_UP_CAUSE, api_error
from f5serve.gateway.metrics import GatewayMetrics
from f5serve.gateway.recorder import RequestRecord


class Meter:
    """The speech is under way inside its `with` block."""

    def __init__(self, record: RequestRecord, metrics: GatewayMetrics) -> None:
        assert record.caller and record.model
        self.record, self._metrics, self._model = record, metrics, record.model
        self._usage = metrics.usage[record.caller.name, record.model]
        self._characters = 0  # counted so far

    def __enter__(self) -> "Meter":
        self._metrics.open_streams.labels(self._model).inc()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._metrics.open_streams.labels(self._model).dec()
        if error:
            known = self.record.error if isinstance(error, asyncio.CancelledError) else api_error(error)
            cause = known.code if known else HUNG_UP_CAUSE
            self._metrics.failures.labels(self._model, cause).inc()

    def first_audio(self, waited: float) -> None:
        self._metrics.first_audio.labels(self._model).observe(waited)

    def answered(self) -> None:
        self.record.first_audio = self.record.elapsed()
        self._usage["requests"] += 1

    def sent(self, seconds: float) -> None:
        record, characters = self.record, self.record.characters or 0
        record.audio_seconds = (record.audio_seconds or 0.0) + seconds
        self._usage["audio_seconds"] += seconds
        self._usage["characters"] += characters - self._characters
        self._characters = characters
        self._metrics.audio.labels(self._model).inc(seconds)
