"""Raise the load level by level, to find the highest that meets a target."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from f5serve.bench import traffic
from f5serve.bench.outcome import Outcome
from f5serve.bench.report import LOADS, Level
from f5serve.bench.search import climb, search
from f5serve.bench.session import Session
from f5serve.bench.settings import MAX_IN_FLIGHT, Sweep
from f5serve.bench.tables import WAITS, figure
from f5serve.core.errors import SynthesisError

log = logging.getLogger(__name__)


def sweep_rates(session: Session, sweep: Sweep) -> None:
    """Poisson arrivals at each rate. With no rates, search from one that keeps the server about half busy."""
    idle = _warm_up(session, sweep)

    def measure(rate: float) -> Level:
        count = max(1, round(rate * sweep.seconds))
        arrivals = traffic.arrival_times(count, count / rate, seed=count)
        return session.measure(rate, partial(traffic.open_loop, arrivals=arrivals), total=count)

    _sweep(session, sweep, measure, start=float(f"{0.5 / idle.latency:.1g}"), whole=False)


def sweep_streams(session: Session, sweep: Sweep) -> None:
    """Real-time listeners, in each number.

    They join at random over the length of one text, so requests arrive at their full rate from the start.
    """
    idle = _warm_up(session, sweep)
    session.report.settings["ramp_seconds"] = ramp = round(idle.audio_seconds, 1)

    def measure(count: float) -> Level:
        joins = traffic.arrival_times(int(count), ramp, seed=int(count))
        return session.measure(count, partial(traffic.listeners, joins=joins, seconds=ramp + sweep.seconds))

    _sweep(session, sweep, measure, start=max(1, round(idle.audio_seconds / idle.latency / 2)), whole=True)


def _warm_up(session: Session, sweep: Sweep) -> Outcome:
    session.report.target_ms = sweep.target_ms
    session.report.settings["level_seconds"] = sweep.seconds
    outcomes = session.warm_up(2)
    good = [outcome for outcome in outcomes if outcome.cause is None]
    if not good:
        raise SynthesisError(f"No load was tried, since both warm-up requests failed: {outcomes[0].error}")
    return good[-1]


def _sweep(session: Session, sweep: Sweep, measure: Callable[[float], Level], *, start: float, whole: bool) -> None:
    report, end = session.report, time.perf_counter() + (sweep.time_limit or math.inf)
    loads = climb(sweep.loads) if sweep.loads else search(start, MAX_IN_FLIGHT, whole=whole)
    load = next(loads)
    while load is not None:
        level = measure(load)
        if report.interrupted:
            report.levels.remove(level)  # a level cut short says nothing about its load
            break
        met = report.meets_target(level)
        waited = f"p95 {WAITS[report.wait].lower()} {figure(level.summary, f'{report.wait}_p95_ms')} ms"
        log.info("%.4g %s: %s, target %s", load, LOADS[report.kind], waited, "met" if met else "missed")
        load = loads.send(met) if time.perf_counter() < end else None
    report.levels.sort(key=lambda level: level.load)
