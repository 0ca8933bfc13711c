"""One benchmark against one server: warm-up, then levels of load, gathered in a report."""

import logging
import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from datetime import datetime, timezone
from itertools import cycle, islice

import grpc

from f5serve import __version__
from f5serve.audio.speech import Speech
from f5serve.bench.report import LOADS, Level, Outcome, Report
from f5serve.bench.sender import Sender
from f5serve.bench.settings import Source, Target
from f5serve.bench.stages import read_totals, stages_between
from f5serve.bench.traffic import Traffic
from f5serve.bench.workloads import load_workload
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import UnavailableError
from f5serve.core.options import Options
from f5serve.streaming.model_info import ModelInfo

log = logging.getLogger(__name__)

Keep = Callable[[int, Outcome, list[Speech]], None]

INTERRUPTED, OUT_OF_TIME, ABANDONED = "interrupted", "out_of_time", "abandoned"
MESSAGES = {
    INTERRUPTED: "The benchmark was stopped",
    OUT_OF_TIME: "The benchmark reached its time limit",
    ABANDONED: "Cancelled, since this load had already missed its target",
}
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
        options = info.options_for(options)  # so that the report holds what was used
        if options.seed is None and not source.target_text:  # so that two runs of a test set differ by the server alone
            options = replace(options, seed=0)
        options = replace(options, duration=options.duration or workload.duration).seeded()
        self._target = target
        self._sender = Sender(target, options, info)
        sent = asdict(options)
        if not options.instructions:  # so that a report without them keeps the first release's keys
            del sent["instructions"]
        self.report = Report(
            kind=kind,
            name=workload.name,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            deployment={key: deployment.get(key) for key in _DESCRIBED} | {"versions": versions},
            client={"f5serve": __version__, "grpcio": grpc.__version__, "python": platform.python_version()},
            settings={"route": target.route, "entries": len(workload.utterances), **sent},
        )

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
        utterances, outcomes, lock = self.workload.utterances, [], threading.Lock()
        client = GrpcClient(self._target.address, self._target.model)
        client.ready()  # so that no request pays for connecting
        halt = _Halt(client)
        before = read_totals(self._target.metrics_address)
        start = logged = time.perf_counter()
        processor_start = time.process_time()

        def fault() -> None:
            if end_at_fault:
                halt(ABANDONED)

        def send(number: int, due: float | None) -> Outcome:
            nonlocal logged
            outcome, pieces = self._sender.send(client, utterances[number % len(utterances)], due, fault)
            outcome.started -= start
            if outcome.cause == UnavailableError.cause and halt.cause:
                outcome.cause, outcome.error = halt.cause, MESSAGES[halt.cause]
            elif outcome.cause:
                fault()
            if keep:
                keep(number, outcome, pieces)
            with lock:
                outcomes.append(outcome)
                now = time.perf_counter()
                if (log_every and len(outcomes) % log_every == 0) or now - logged > _QUIET_SECONDS:
                    logged = now
                    _log_progress(f"{load:.4g} {LOADS[self.report.kind]}", outcomes, total, now - start)
            return outcome

        with closing(client), halt.armed(time_limit):
            traffic(send, halt.stop)
        self.report.interrupted = halt.cause == INTERRUPTED
        seconds = time.perf_counter() - start
        client_cpu = (time.process_time() - processor_start) / seconds
        if client_cpu > _BUSY_CLIENT:
            log.warning(
                "The load generator used %.0f%% of a core, so it may be what limits this load", 100 * client_cpu
            )
        outcomes.sort(key=lambda outcome: outcome.started)
        level = Level.of(load, outcomes, seconds, stages_between(before, read_totals(self._target.metrics_address)))
        level.summary["client_cpu"] = client_cpu
        return level, halt.cause

    def close(self) -> None:
        self.client.close()


class _Halt:
    """Ends a level at once. Closing the level's own connection cancels all its requests, on the server too."""

    def __init__(self, client: GrpcClient) -> None:
        self._client = client
        self._first = threading.Lock()
        self.stop = threading.Event()
        self.cause: str | None = None

    def __call__(self, cause: str) -> None:
        if self._first.acquire(blocking=False):
            self.cause = cause
            self.stop.set()
            self._client.close()

    @contextmanager
    def armed(self, seconds: float | None) -> Iterator[None]:
        """Halt on Ctrl-C, and after `seconds`."""
        timer = threading.Timer(threading.TIMEOUT_MAX if seconds is None else seconds, self, [OUT_OF_TIME])
        timer.start()
        # On a thread, since the handler may have cut in on code that holds one of gRPC's locks.
        previous = signal.signal(signal.SIGINT, lambda *_: threading.Thread(target=self, args=[INTERRUPTED]).start())
        try:
            yield
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous)


def _log_progress(label: str, outcomes: list[Outcome], total: int | None, seconds: float) -> None:
    done, failed = len(outcomes), sum(outcome.cause is not None for outcome in outcomes)
    left = f", about {seconds * (total - done) / done:.0f} s left" if total and done < total else ""
    log.info("%s: %d%s done, %d failed, %.0f s%s", label, done, f"/{total}" if total else "", failed, seconds, left)
