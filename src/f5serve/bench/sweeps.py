"""Raise the load level by level, to find the highest that meets a target."""

import logging
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial

from f5serve.bench import traffic
from f5serve.bench.audience import Audience
from f5serve.bench.halt import INTERRUPTED, MESSAGES, OUT_OF_TIME
from f5serve.bench.report import LOADS, Level, Outcome
from f5serve.bench.session import Session
from f5serve.bench.settings import MAX_IN_FLIGHT, Sweep
from f5serve.bench.tables import WAITS, figure
from f5serve.core.errors import SynthesisError

log = logging.getLogger(__name__)

_BISECTIONS = 3

Loads = Generator[float | None, bool, None]  # yields a load, is sent whether it held, and yields None at the end
Measured = tuple[Level, str | None]  # with why it was halted, if it was
Hold = Callable[[float, float | None], Measured]  # takes a load and a time limit


def sweep_rates(session: Session, sweep: Sweep, rates: list[float]) -> None:
    """Poisson arrivals at each rate. With no rates, search from one that keeps the server about half busy."""
    idle = _warm_up(session, sweep)

    def arriving(rate: float, time_limit: float | None) -> Measured:
        count = max(1, round(rate * sweep.seconds))
        arrivals = traffic.arrival_times(count, count / rate, seed=count)
        return session.measure(rate, partial(traffic.open_loop, arrivals=arrivals), time_limit=time_limit)

    start = float(f"{0.5 / idle.latency:.1g}")
    _sweep(session, sweep, arriving, climb(rates) if rates else search(start, MAX_IN_FLIGHT, whole=False))


def sweep_streams(session: Session, sweep: Sweep, counts: list[float]) -> None:
    """Real-time listeners, in each number.

    They join at random over the length of one text, so requests arrive at their full rate from the start.
    """
    idle = _warm_up(session, sweep)
    session.report.settings["ramp_seconds"] = ramp = round(idle.audio_seconds, 1)

    def listening(count: float, time_limit: float | None) -> Measured:
        joins = traffic.arrival_times(int(count), ramp, seed=int(count))
        pattern = partial(traffic.listeners, joins=joins, seconds=ramp + sweep.seconds)
        return session.measure(count, pattern, time_limit=time_limit, end_at_fault=True)

    _sweep(session, sweep, listening, _counts(counts, idle))


def sweep_listeners(audience: Audience, sweep: Sweep, counts: list[float]) -> None:
    """Listeners through the gateway. A given count is held to its end even if it misses, so as to measure overload."""
    idle = _warm_up(audience, sweep)
    lengths = audience.lengths(idle)
    audience.report.settings["ramp_seconds"] = round(sum(lengths) / len(lengths), 1)

    def listening(count: float, time_limit: float | None) -> Measured:
        return audience.hold(count, sweep.seconds, lengths, time_limit=time_limit, give_up=not counts)

    _sweep(audience, sweep, listening, _counts(counts, idle))


def _counts(counts: list[float], idle: Outcome) -> Loads:
    start = max(1, round(idle.audio_seconds / idle.latency / 2))
    return climb(counts) if counts else search(start, MAX_IN_FLIGHT, whole=True)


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


def _warm_up(session: Session | Audience, sweep: Sweep) -> Outcome:
    session.report.target_ms = sweep.target_ms
    session.report.settings |= {"level_seconds": sweep.seconds, "warmup": 2}
    outcomes = session.warm_up(2)
    good = [outcome for outcome in outcomes if outcome.cause is None]
    if not good:
        raise SynthesisError(f"No load was tried, since both warm-up requests failed: {outcomes[0].error}")
    return good[-1]


def _sweep(session: Session | Audience, sweep: Sweep, hold: Hold, loads: Loads) -> None:
    try:
        _hold_loads(session, sweep, hold, loads)
    except KeyboardInterrupt:  # between two levels; those before it are kept
        session.report.interrupted = True
    session.report.levels.sort(key=lambda level: level.load)


def _hold_loads(session: Session | Audience, sweep: Sweep, hold: Hold, loads: Loads) -> None:
    report, began = session.report, time.perf_counter()
    unit = LOADS[report.kind]
    load = next(loads)
    while load is not None:
        left = sweep.time_limit and sweep.time_limit - (time.perf_counter() - began)
        level, halted = hold(load, left)
        if halted in (INTERRUPTED, OUT_OF_TIME):
            log.warning("%.4g %s: left out, since it was not held to its end. %s", load, unit, MESSAGES[halted])
            break
        report.levels.append(level)
        met = report.meets_target(level)
        waited = f"p95 {WAITS[report.wait].lower()} {figure(level.summary, f'{report.wait}_p95_ms')} ms"
        faults = ", an underrun" if level.summary.get("underruns") else ""
        if report.through_gateway:
            faults = f", {figure(level.summary, 'dry_share')} ran dry, {figure(level.summary, 'refusals')} refused"
        log.info("%.4g %s: %s%s, target %s", load, unit, waited, faults, "met" if met else "missed")
        load = loads.send(met)
        if halted and load is not None:
            session.warm_up(1)  # answered once the server has dropped the cancelled work
