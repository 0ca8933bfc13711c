"""One benchmark against one server: warm-up, then levels of load, gathered in a report."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from itertools import cycle, islice
from typing import Any

import grpc

from f5serve.audio.speech import Speech
from f5serve.bench.halt import ABANDONED, INTERRUPTED, Halt
from f5serve.bench.report import LOADS, Level, Outcome, Report
from f5serve.bench.sender import Sender
from f5serve.bench.settings import Source, Target
from f5serve.bench.stages import read_totals, stages_between
from f5serve.bench.traffic import Traffic
from f5serve.bench.workloads import Workload, load_workload
from f5serve.client.grpc import GrpcClient
from f5serve.core.options import Options
from f5serve.streaming.model_info import ModelInfo

log = logging.getLogger(__name__)

Keep = Callable[[int, Outcome, list[Speech]], None]

_QUIET_SECONDS = 10.0  # the longest that finished requests go without a line of progress
_BUSY_CLIENT = 0.9  # of one core, which is all that Python's threads have between them
_DESCRIBED = ("model", "engine", "precision", "gpu")


class Session:
    """`otherwise` names the bundled workload to use if `source` chooses none."""

    def __init__(
        self, kind: str, target: Target, source: Source, options: Options, otherwise: str | None = None
    ) -> None:
        self.client = GrpcClient(target.address, target.model)
        deployment = self.client.describe()  # first, since a test set may take minutes to download
        versions = {**deployment.get("versions", {}), "tritonserver": self.client.triton_version()}
        info = ModelInfo.described(deployment)
        self.workload = workload = load_workload(source, otherwise, info)
        options = fixed_options(info.options_for(options), source, workload)  # so that the report holds what was used
        self._target = target
        self._sender = Sender(target, options, info)
        described = {key: deployment.get(key) for key in _DESCRIBED} | {"versions": versions}
        settings = {"route": target.route, "entries": len(workload.utterances), **recorded(options)}
        self.report = Report.begin(kind, workload.name, described, {"grpcio": grpc.__version__}, settings)

    def warm_up(self, requests: int) -> list[Outcome]:
        """Send the first utterances one at a time. They are in no figure."""
        utterances = islice(cycle(self.workload.utterances), requests)
        outcomes = [self._sender.send(self.client, utterance)[0] for utterance in utterances]
        for outcome in outcomes:
            if outcome.cause:
                log.warning("Warm-up request %s failed: %s", outcome.id, outcome.error)
        return outcomes

    def measure(
        self,
        load: float,
        traffic: Traffic,
        *,
        total: int | None = None,
        log_every: int = 0,
        keep: Keep | None = None,
        time_limit: float | None = None,
        end_at_fault: bool = False,
    ) -> tuple[Level, str | None]:
        """Run `traffic` over the utterances, round and round. The second result is why it was halted, if it was."""
        utterances = self.workload.utterances
        client = GrpcClient(self._target.address, self._target.model)
        client.ready()  # so that no request pays for connecting
        halt = Halt(client.close)
        before = read_totals(self._target.metrics_address)
        progress = Progress(f"{load:.4g} {LOADS[self.report.kind]}", total, log_every)
        start, processor_start = time.perf_counter(), time.process_time()

        def fault() -> None:
            if end_at_fault:
                halt(ABANDONED)

        def send(number: int, due: float | None) -> Outcome:
            outcome, pieces = self._sender.send(client, utterances[number % len(utterances)], due, fault)
            outcome.started -= start
            halt.explain(outcome)
            if outcome.cause:
                fault()
            if keep:
                keep(number, outcome, pieces)
            progress.add(outcome)
            return outcome

        with closing(client), halt.armed(time_limit):
            traffic(send, halt.stop)
        self.report.interrupted = halt.cause == INTERRUPTED
        seconds = time.perf_counter() - start
        cpu = client_cpu(time.process_time() - processor_start, seconds)
        outcomes = sorted(progress.outcomes, key=lambda outcome: outcome.started)
        level = Level.of(load, outcomes, seconds, stages_between(before, read_totals(self._target.metrics_address)))
        level.summary["client_cpu"] = cpu
        return level, halt.cause

    def close(self) -> None:
        self.client.close()


class Progress:
    """Gathers a level's outcomes from any thread, and logs after every `log_every` of them or a long quiet."""

    def __init__(self, label: str, total: int | None = None, log_every: int = 0) -> None:
        self._label, self._total, self._log_every = label, total, log_every
        self._lock = threading.Lock()
        self._start = self._logged = time.perf_counter()
        self.outcomes: list[Outcome] = []

    def add(self, outcome: Outcome) -> None:
        with self._lock:
            self.outcomes.append(outcome)
            now = time.perf_counter()
            if (self._log_every and len(self.outcomes) % self._log_every == 0) or now - self._logged > _QUIET_SECONDS:
                self._logged = now
                self._log(now - self._start)

    def _log(self, seconds: float) -> None:
        done, failed, total = len(self.outcomes), sum(each.cause is not None for each in self.outcomes), self._total
        left = f", about {seconds * (total - done) / done:.0f} s left" if total and done < total else ""
        of = f"/{total}" if total else ""
        log.info("%s: %d%s done, %d failed, %.0f s%s", self._label, done, of, failed, seconds, left)


def fixed_options(options: Options, source: Source, workload: Workload) -> Options:
    """With the workload's duration and a seed, so that two runs of a test set differ by the server alone."""
    if options.seed is None and not source.target_text:
        options = replace(options, seed=0)
    return replace(options, duration=options.duration or workload.duration).seeded()


def recorded(options: Options) -> dict[str, Any]:
    """A report with neither instructions nor loudness keeps the first release's keys."""
    return {name: value for name, value in asdict(options).items() if value or name not in ("instructions", "loudness")}


def client_cpu(processor_seconds: float, seconds: float) -> float:
    """As a share of one core, with a warning if that may be the limit."""
    if (share := processor_seconds / seconds) > _BUSY_CLIENT:
        log.warning("The load generator used %.0f%% of a core, so it may be what limits this load", 100 * share)
    return share
