"""Real-time listeners through the gateway: a warm-up, then counts of them held for a while, gathered in a report."""

import base64
import math
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from f5serve import demo
from f5serve.audio.encode import FORMATS
from f5serve.bench import traffic
from f5serve.bench.halt import ABANDONED, INTERRUPTED, Halt
from f5serve.bench.report import GATEWAY, MAX_DRY_SHARE, REFUSED, Level, Outcome, Report, Summary, spread
from f5serve.bench.session import Progress, client_cpu, fixed_options, recorded
from f5serve.bench.settings import Gateway, Source, Target
from f5serve.bench.speech_api import SpeechApi
from f5serve.bench.stages import read_totals, stages_between
from f5serve.bench.workloads import load_workload
from f5serve.client.address import join_address
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.core.options import Options
from f5serve.core.writing import reason

_LATE_SHARE = 0.05  # that a 95th percentile leaves out
_MARGIN = 1.2  # on the number of requests that a count is expected to send


class Audience:
    """To the gateway what `Session` is to Triton."""

    def __init__(self, gateway: Gateway, target: Target, source: Source, options: Options) -> None:
        assert gateway.url is not None
        check_choice("--format", gateway.format, tuple(FORMATS))
        self._connect = partial(SpeechApi, gateway.url, gateway.api_key, target.timeout)
        self._api = self._connect()
        self._model = target.model_name
        if gateway.voice and target.model_name == Target.model_name:
            self._model = self._api.model_of(gateway.voice) or self._model
        model = self._api.describe(self._model)
        self._metrics = join_address(self._api.host, target.metrics_port) if target.metrics_port else None
        self.workload = workload = load_workload(source, "replies", through_gateway=True)
        self._options = options = fixed_options(options, source, workload)
        self._voice, self._clip_fields = gateway.voice, cache(_clip_fields)
        self._fields = {"model": model.get("id"), "response_format": gateway.format, **options.given()}
        settings: dict[str, Any] = {"route": GATEWAY, "format": gateway.format, "voice": gateway.voice}
        settings |= {"entries": len(workload.utterances), **recorded(options)}
        self.report = Report.begin("streams", workload.name, {"model": model.get("id")}, {}, settings)
        for number in range(len(workload.utterances)):  # so that no request pays for reading a clip
            self._request(number)

    def warm_up(self, requests: int) -> list[Outcome]:
        """Send the first utterances one at a time. They are in no figure.

        A gateway may know the model's defaults only once it has spoken, so the report gets them here.
        """
        outcomes = [self._api.listen(*self._request(number)) for number in range(requests)]
        if not self.report.levels:
            defaults = self._api.describe(self._model).get("defaults") or {}
            self.report.settings |= recorded(self._options.over(Options.defaults_in(defaults)))
        return outcomes

    def lengths(self, heard: Outcome) -> list[float]:
        """The seconds that each utterance should play for, judged by one that was heard."""
        utterances = self.workload.utterances
        if "duration" in self._fields:
            return [heard.audio_seconds] * len(utterances)
        return [heard.audio_seconds * max(1, len(each.text)) / len(heard.text) for each in utterances]

    def hold(
        self,
        count: float,
        seconds: float,
        lengths: Sequence[float],
        *,
        time_limit: float | None = None,
        give_up: bool = False,
    ) -> tuple[Level, str | None]:
        """Hold `count` listeners for a ramp of the mean length and then `seconds`, as `Session.measure` does a load.

        With `give_up`, it ends as soon as the rest could no longer save it.
        """
        ramp, api = float(np.mean(lengths)), self._connect()
        halt, progress = Halt(api.close), Progress(f"{count:.4g} streams")
        allowance = _Allowance(count / ramp, ramp, seconds, self.report.target_ms)
        firsts, joins = traffic.steady_joins(int(count), lengths)
        arrived: list[tuple[float, float]] = []
        before = read_totals(self._metrics)
        start, processor_start = time.perf_counter(), time.process_time()

        def on_audio(now: float, audio_seconds: float) -> None:
            arrived.append((now - start, audio_seconds))

        def send(number: int, due: float | None) -> Outcome:
            outcome = api.listen(*self._request(number), due, until=start + ramp + seconds, on_audio=on_audio)
            outcome.started -= start
            halt.explain(outcome)
            progress.add(outcome)
            if give_up and allowance.is_spent_by(outcome):
                halt(ABANDONED)
            return outcome

        with halt.armed(time_limit):
            traffic.listeners(send, halt.stop, joins=joins, seconds=ramp + seconds, firsts=firsts)
        self.report.interrupted = halt.cause == INTERRUPTED
        elapsed = time.perf_counter() - start
        cpu = client_cpu(time.process_time() - processor_start, elapsed)
        outcomes = sorted(progress.outcomes, key=lambda outcome: outcome.started)
        level = Level.of(count, outcomes, elapsed, stages_between(before, read_totals(self._metrics)))
        window = (ramp, ramp + seconds) if not halt.cause else (ramp if elapsed > ramp else 0.0, elapsed)
        level.summary |= listener_figures(outcomes, arrived, *window) | {"client_cpu": cpu}
        return level, halt.cause

    def close(self) -> None:
        self._api.close()

    def _request(self, number: int) -> tuple[str, dict[str, Any]]:
        utterance = self.workload.utterances[number % len(self.workload.utterances)]
        clip = utterance.prompt_audio, utterance.prompt_text
        voice = {"voice": self._voice} if self._voice else self._clip_fields(*clip)
        return utterance.id, {"input": utterance.text, **self._fields, **voice}


def listener_figures(
    outcomes: Sequence[Outcome], arrived: Sequence[tuple[float, float]], full: float, end: float
) -> Summary:
    """`arrived` has each piece's time and length. First audio and audio s/s count from the ramp's end, `full`."""
    refusals = [each.latency for each in outcomes if each.cause == REFUSED]
    accepted = [each for each in outcomes if each.first_audio is not None]
    figures: Summary = {"refusals": len(refusals), **spread("refusal", refusals)}
    if accepted:
        dry = sum(each.ran_dry for each in accepted)
        figures |= {"accepted": len(accepted), "ran_dry": dry, "dry_share": dry / len(accepted)}
        figures |= spread("first_audio", [each.first_audio or 0.0 for each in accepted if each.started >= full])
    if delivered := sum(seconds for at, seconds in arrived if full <= at < end):
        figures |= {"audio_seconds_per_second": delivered / (end - full), "rtf": (end - full) / delivered}
    return figures


class _Allowance:
    """The dry and the late requests that a count may have in all, at `rate` requests a second, and still hold."""

    def __init__(self, rate: float, ramp: float, seconds: float, target_ms: float | None) -> None:
        self._ramp, self._target = ramp, (target_ms or math.inf) / 1000
        self._dry = MAX_DRY_SHARE * _MARGIN * rate * (ramp + seconds)
        self._late = 1 + _LATE_SHARE * _MARGIN * rate * seconds

    def is_spent_by(self, outcome: Outcome) -> bool:
        self._dry -= outcome.ran_dry
        self._late -= outcome.started >= self._ramp and (outcome.first_audio or 0.0) > self._target
        return outcome.cause is not None or min(self._dry, self._late) < 0


def _clip_fields(audio: Path | bytes, transcript: str) -> dict[str, str]:
    """The bundled voice is the gateway's default, and any other clip travels with each request."""
    if (audio, transcript) == demo.clip():
        return {}
    try:
        content = audio if isinstance(audio, bytes) else audio.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the clip {audio!s}: {reason(error)}") from error
    return {"reference_audio": base64.b64encode(content).decode(), "reference_text": transcript}
