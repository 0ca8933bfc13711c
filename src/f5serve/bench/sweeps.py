"""Raise the load level by level, to find the highest that meets a target."""

import logging
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial

from f5serve.bench import traffic
from f5serve.bench.report import LOADS, Outcome
from f5serve.bench.session import INTERRUPTED, MESSAGES, OUT_OF_TIME, Session
from f5serve.bench.settings import MAX_IN_FLIGHT, Sweep
from f5serve.bench.tables import WAITS, figure
from f5serve.bench.traffic import Traffic
from f5serve.core.errors import SynthesisError

log = logging.getLogger(__name__)

_BISECTIONS = 3

Loads = Generator[float | None, bool, None]  # yields a load, is sent whether it held, and yields None at the end


def sweep_rates(session: Session, sweep: Sweep, rates: list[float]) -> None:
    """Poisson arrivals at each rate. With no rates, search from one that keeps the server about half busy."""
    idle = _warm_up(session, sweep)

    def arriving(rate: float) -> Traffic:
        count = max(1, round(rate * sweep.seconds))
        arrivals = traffic.arrival_times(count, count / rate, seed=count)
        return partial(traffic.open_loop, arrivals=arrivals)

    start = float(f"{0.5 / idle.latency:.1g}")
    _sweep(session, sweep, arriving, climb(rates) if rates else search(start, MAX_IN_FLIGHT, whole=False))


def sweep_streams(session: Session, sweep: Sweep, counts: list[float]) -> None:
    """Real-time listeners, in each number.

    They join at random over the length of one text, so requests arrive at their full rate from the start.
    """
    idle = _warm_up(session, sweep)
    session.report.settings["ramp_seconds"] = ramp = round(idle.audio_seconds, 1)

    def listening(count: float) -> Traffic:
        joins = traffic.arrival_times(int(count), ramp, seed=int(count))
        return partial(traffic.listeners, joins=joins, seconds=ramp + sweep.seconds)

    start = max(1, round(idle.audio_seconds / idle.latency / 2))
    _sweep(session, sweep, listening, climb(counts) if counts else search(start, MAX_IN_FLIGHT, whole=True))


def climb(loads: Iterable[float]) -> Loads:
    """The loads in rising order, until two in a row have missed: the rest would only build a backlog."""
    misses = 0
    for load in sorted(set(loads)):
        misses = 0 if (yield load) else misses + 1
        if misses == 2:
            break
    yield None


def search(start: float, most: float, *, whole: bool) -> Loads:
    """Double the load until it misses, then bisect between the last two."""
    low, high = 0.0, min(start, most)
    while low < most and (yield high):
        low, high = high, min(2 * high, most)
    for _ in range(_BISECTIONS):
        middle = (low + high) // 2 if whole else (low + high) / 2
        if middle == low:
            break
        low, high = (middle, high) if (yield middle) else (low, middle)
    yield None


def _warm_up(session: Session, sweep: Sweep) -> Outcome:
    session.report.target_ms = sweep.target_ms
    session.report.settings |= {"level_seconds": sweep.seconds, "warmup": 2}
    outcomes = session.warm_up(2)
    good = [outcome for outcome in outcomes if outcome.cause is None]
    if not good:
        raise SynthesisError(f"No load was tried, since both warm-up requests failed: {outcomes[0].error}")
    return good[-1]


def _sweep(session: Session, sweep: Sweep, traffic_at: Callable[[float], Traffic], loads: Loads) -> None:
    try:
        _hold_loads(session, sweep, traffic_at, loads)
    except KeyboardInterrupt:  # between two levels; those before it are kept
        session.report.interrupted = True
    session.report.levels.sort(key=lambda level: level.load)


def _hold_loads(session: Session, sweep: Sweep, traffic_at: Callable[[float], Traffic], loads: Loads) -> None:
    report, began = session.report, time.perf_counter()
    streams, unit = report.kind == "streams", LOADS[report.kind]
    load = next(loads)
    while load is not None:
        left = sweep.time_limit and sweep.time_limit - (time.perf_counter() - began)
        level, halted = session.measure(load, traffic_at(load), time_limit=left, end_at_fault=streams)
        if halted in (INTERRUPTED, OUT_OF_TIME):
            log.warning("%.4g %s: left out, since it was not held to its end. %s", load, unit, MESSAGES[halted])
            break
        report.levels.append(level)
        met = report.meets_target(level)
        waited = f"p95 {WAITS[report.wait].lower()} {figure(level.summary, f'{report.wait}_p95_ms')} ms"
        underrun = ", an underrun" if level.summary.get("underruns") else ""
        log.info("%.4g %s: %s%s, target %s", load, unit, waited, underrun, "met" if met else "missed")
        load = loads.send(met)
        if halted and load is not None:
            session.warm_up(1)  # answered once the server has dropped the cancelled work
