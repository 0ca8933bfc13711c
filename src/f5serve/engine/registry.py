"""Choose the engine and the vocoder that a deployment runs: the fastest of those that pass the parity check."""

import logging
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine
from f5serve.engine.build import Candidate, Result, result_for
from f5serve.engine.parity import Report
from f5serve.engine.tensorrt.build import PRECISIONS as TENSORRT_PRECISIONS
from f5serve.engine.torch_engine import allowed_kernels
from f5serve.families.f5.load import Checkpoint
from f5serve.families.f5.stock import read_stock_model
from f5serve.nn.device import precisions_to_try, resolve_device
from f5serve.vocoders.vocos_checkpoint import load_vocoder

log = logging.getLogger(__name__)

MARGIN = 1.05  # of those within this of the fastest, the first in the order below serves


def _built(role: str, name: str, loader: str, builder: str) -> Candidate:
    package = f"f5serve.engine.{name}"
    return Candidate(
        role, name, f"{package}.{loader}:load", f"{package}.{builder}:build", f"{package}.load:versions", True
    )


ENGINES = {
    "trtllm": _built("engine", "trtllm", "load", "build"),
    "tensorrt": _built("engine", "tensorrt", "load", "build"),
    "torch": Candidate("engine", "torch", "f5serve.engine.torch_engine:open_torch_engine"),
}
VOCODERS = {
    "tensorrt": _built("vocoder", "tensorrt", "vocoder", "vocoder"),
    "torch": Candidate("vocoder", "torch", "f5serve.vocoders.torch_vocoder:load"),
}


@dataclass(frozen=True)
class Selection:
    """Every candidate that was considered for one role, and the one that serves, if any can."""

    results: tuple[Result, ...]
    best: Result | None

    @property
    def chosen(self) -> Result:
        """Raises SetupError, with every reason, if none can serve."""
        if self.best:
            return self.best
        last, names = self.results[-1].candidate, {result.candidate.name for result in self.results}
        if len(self.results) == 1:
            message = f"The {last.name} {last.role} cannot serve: {self.results[0].report.failure}"
        else:
            message = f"The {last.name} {last.role} cannot serve:" if len(names) == 1 else f"No {last.role} can serve:"
            message += "".join(f"\n  {result.candidate}: {result.report.failure}" for result in self.results)
        imprecise = {result.candidate.precision for result in self.results if result.report.lacks == "precision"}
        if imprecise and all(result.candidate.precision != "fp32" for result in self.results):
            message += "\n--precision auto goes on to wider precisions by itself"
        raise SetupError(message)

    def rows(self) -> list[dict[str, Any]]:
        """The table, as JSON can hold it."""
        return [self._row(result) for result in self.results]

    def _row(self, result: Result) -> dict[str, Any]:
        candidate, report = result.candidate, result.report
        usual, full = [round(each, 3) for each in report.step_ms] or (None, None)
        return {
            "role": candidate.role,
            "name": candidate.name,
            "precision": candidate.precision,
            "kernels": candidate.kernels,
            "chosen": result is self.best,
            "passed": report.failure is None,
            "reason": report.failure or (None if result is self.best else _failure_in_triton(result)),
            "error": report.error if report.error is not None and math.isfinite(report.error) else None,
            "usual_step_ms": usual,
            "full_step_ms": full,
        }


def format_table(rows: Sequence[dict[str, Any]]) -> str:
    """`Selection.rows` for a log or a terminal."""
    lines = [f"{'':18}{'precision':11}{'kernels':10}{'error':>7}{'usual step':>13}{'full step':>13}  result"]
    for row in rows:
        error = "-" if row["error"] is None else f"{row['error']:.1e}"
        times = ("-" if row[key] is None else f"{row[key]:.2f} ms" for key in ("usual_step_ms", "full_step_ms"))
        outcome = "passed, chosen" if row["chosen"] else f"dropped: {row['reason']}" if row["reason"] else "passed"
        lines.append(
            f"{row['name'] + ' ' + row['role']:18}{row['precision']:11}{row['kernels'] or '-':10}{error:>7}"
            f"{''.join(f'{each:>13}' for each in times)}  {' '.join(outcome.split())}"
        )
    return "\n".join(lines)


def select_engine(settings: Settings, *, afresh: bool = False) -> Selection:
    """`afresh` checks again what the cache knows. A fault in the model's files is raised before anything is built."""
    return _select_engine(settings, read_stock_model(settings).fingerprint, afresh)


def select_vocoder(settings: Settings, *, allow_plan: bool, afresh: bool = False) -> Selection:
    """`allow_plan` says whether the caller can run a TensorRT plan, which goes with a named TensorRT engine."""
    if settings.engine == "torch" or not allow_plan:
        vocoders = [VOCODERS["torch"]]
    else:
        vocoders = list(VOCODERS.values()) if settings.engine == "auto" else [VOCODERS["tensorrt"]]
    return _select(lambda check: list(map(check, vocoders)), settings, load_vocoder(settings).fingerprint, afresh)


def open_engine(checkpoint: Checkpoint, settings: Settings) -> Engine:
    """The chosen engine, just as it was checked. A program that asks for the reference itself waits for no check."""
    last = engine_candidates(settings)[-1]
    if last.is_reference(resolve_device(settings)):
        [precision], [kernels] = precisions_to_try(settings), allowed_kernels(settings)
        return replace(last, precision=precision, kernels=kernels).load(checkpoint, settings, None)
    chosen = _select_engine(settings, checkpoint.fingerprint, afresh=False).chosen
    log.info("The %s runs the model", chosen.candidate)
    return chosen.candidate.load(checkpoint, settings, chosen.folder)


def engine_candidates(settings: Settings) -> list[Candidate]:
    return list(ENGINES.values()) if settings.engine == "auto" else [ENGINES[settings.engine]]


Check = Callable[[Candidate], Result]


def _select_engine(settings: Settings, fingerprint: str, afresh: bool) -> Selection:
    precisions = precisions_to_try(settings)  # a device or precision that this host lacks is no candidate's fault

    def check_all(check: Check) -> list[Result]:
        """float32 is many times slower than the rest, so it is tried only if nothing else can serve."""
        narrow = [each for each in precisions if each != "fp32"] or precisions
        results = [each for engine in engine_candidates(settings) for each in _climb(engine, narrow, settings, check)]
        if narrow != precisions and not any(map(_can_serve, results)):
            imprecise = {result.candidate.name for result in results if result.report.lacks == "precision"}
            engines = [engine for engine in engine_candidates(settings) if engine.name in imprecise]
            results += [each for engine in engines for each in _climb(engine, ["fp32"], settings, check)]
        return results

    selection = _select(check_all, settings, fingerprint, afresh)
    if (best := selection.best) and best.candidate.precision != precisions[0]:
        log.warning("This model fails its check in %s, so it runs in %s", precisions[0], best.candidate.precision)
    return selection


def _climb(engine: Candidate, precisions: list[str], settings: Settings, check: Check) -> Iterator[Result]:
    """Check an engine's ways, fastest first, until one can serve. Only a numerical failure leads to a wider one."""
    engine = replace(engine, precision=precisions[0])
    try:
        if engine.name == "tensorrt" and not (precisions := [p for p in precisions if p in TENSORRT_PRECISIONS]):
            raise SetupError(f"it runs in {' or '.join(TENSORRT_PRECISIONS)}, not {engine.precision}")
        families = allowed_kernels(replace(settings, precision=engine.precision)) if engine.name == "torch" else [None]
    except SetupError as error:
        yield Result(engine, Report(failure=str(error)))
        return
    for kernels in families:
        for precision in precisions:
            yield (result := check(replace(engine, precision=precision, kernels=kernels)))
            if _can_serve(result) or result.report.lacks == "memory":  # slow kernels must not outlive a full GPU
                return
            if result.report.lacks != "precision":
                break


def _select(
    check_all: Callable[[Check], list[Result]], settings: Settings, fingerprint: str, afresh: bool
) -> Selection:
    """While anything passes, a failed build is not repeated at every start."""
    known: dict[Candidate, Result] = {}

    def check(candidate: Candidate, *, retry: bool) -> Result:
        if not (candidate in known and known[candidate].fresh):
            known[candidate] = result = result_for(candidate, settings, fingerprint, retry=retry, recheck=afresh)
            if result.fresh and result.report.failure:
                log.warning("Dropped the %s: %s", candidate, result.report.failure)
        return known[candidate]

    results = check_all(partial(check, retry=afresh))
    if all(result.report.failure for result in results):
        results = check_all(partial(check, retry=True))
    # What failed inside Triton gets another turn once it is all that is left.
    passed = list(filter(_can_serve, results)) or [result for result in results if not result.report.failure]
    times = [statistics.geometric_mean(result.report.step_ms) for result in passed]
    best = next((result for result, time in zip(passed, times, strict=True) if time <= MARGIN * min(times)), None)
    return Selection(tuple(results), best)


def _can_serve(result: Result) -> bool:
    return not (result.report.failure or _failure_in_triton(result))


def _failure_in_triton(result: Result) -> str | None:
    if note := result.failure_note:
        with suppress(OSError):
            cause = note.read_text(encoding="utf-8", errors="replace").rstrip(".")
            return f"Triton did not start with it. {cause}. Delete {note} to try it again"
    return None
