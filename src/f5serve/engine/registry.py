"""Choose the engine, vocoder and decoder that a deployment runs: the fastest of those that pass the parity check."""

import logging
import math
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from f5serve.core.errors import SetupError
from f5serve.core.fields import check_choice
from f5serve.core.settings import Settings
from f5serve.engine.base import Engine, cache_slots
from f5serve.engine.build import Candidate, Result
from f5serve.engine.cache import result_for
from f5serve.engine.decoder.base import DecoderEngine
from f5serve.engine.decoder.eager import EagerDecoder
from f5serve.engine.eager import EagerEngine
from f5serve.engine.networks import FUSED_KERNELS, RUNNERS
from f5serve.engine.parity import CheckReport
from f5serve.engine.tensorrt.build import PRECISIONS as TENSORRT_PRECISIONS
from f5serve.families.base import Family
from f5serve.nn.decoder import LanguageModel
from f5serve.nn.device import precisions_to_try, resolve_device, resolve_precision
from f5serve.nn.flow import Network
from f5serve.vocoders.base import Vocode, Vocoder

log = logging.getLogger(__name__)

MARGIN = 1.05  # of those within this of the fastest, the first in the order below serves
KERNELS_VARIABLE = "F5SERVE_KERNELS"


def _built(role: str, name: str, module: str) -> Candidate:
    return Candidate(role, name, f"{module}:load", f"{module}:build", f"{module}:versions", needs_gpu=True)


ENGINES = {
    "trtllm": replace(_built("engine", "trtllm", "f5serve.engine.trtllm.build"), only_for="F5-TTS"),
    "tensorrt": _built("engine", "tensorrt", "f5serve.engine.tensorrt.build"),
    "torch": Candidate("engine", "torch", f"{__name__}:open_torch_engine"),
}
VOCODERS = {
    "tensorrt": _built("vocoder", "tensorrt", "f5serve.engine.tensorrt.vocoder"),
    "torch": Candidate("vocoder", "torch", f"{__name__}:open_torch_vocoder"),
}
DECODER = Candidate("decoder", "torch", f"{__name__}:open_torch_decoder", kernels="plain")

Check = Callable[[Candidate], Result]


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


def open_engine(family: Family) -> Engine:
    """The chosen engine, just as it was checked. A program that asks for the reference itself waits for no check."""
    settings = family.settings
    last = engine_candidates(settings)[-1]
    if last.is_reference(resolve_device(settings)):
        [precision], [kernels] = precisions_to_try(settings), allowed_kernels(settings)
        return replace(last, precision=precision, kernels=kernels).load(family.load_network(), settings, None)
    chosen = select_engine(family).chosen
    log.info("The %s runs the model", chosen.candidate)
    return chosen.candidate.load(family.load_network(), settings, chosen.folder)


def open_decoder(family: Family) -> DecoderEngine:
    """As `open_engine`, for the family's language model."""
    chosen = DECODER
    if not chosen.is_reference(resolve_device(family.settings)):
        chosen = select_decoder(family).chosen.candidate
        log.info("The %s runs the language model", chosen)
    return chosen.load(family.load_language_model(), family.settings, None)


def engine_candidates(settings: Settings) -> list[Candidate]:
    return list(ENGINES.values()) if settings.engine == "auto" else [ENGINES[settings.engine]]


def select_vocoder(family: Family, *, allow_plan: bool, afresh: bool = False) -> Selection:
    """`allow_plan` says whether the caller can run a TensorRT plan, which goes with a named TensorRT engine."""
    if family.settings.engine == "torch" or not (allow_plan and family.vocoder.exportable):
        vocoders = [VOCODERS["torch"]]
    else:
        vocoders = list(VOCODERS.values()) if family.settings.engine == "auto" else [VOCODERS["tensorrt"]]
    return _select(lambda check: list(map(check, vocoders)), family, afresh)


def select_engine(family: Family, *, afresh: bool = False) -> Selection:
    """`afresh` checks again what the cache knows. A fault in the model's files is raised before anything is built."""
    settings = family.settings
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

    selection = _select(check_all, family, afresh)
    if (best := selection.best) and best.candidate.precision != precisions[0]:
        log.warning("This model fails its check in %s, so it runs in %s", precisions[0], best.candidate.precision)
    return selection


def select_decoder(family: Family, *, afresh: bool = False) -> Selection:
    """Whatever the engine. The fused kernels in either 16-bit type, and else the plain model in float32."""
    settings = family.settings
    precisions = ["bf16", "fp16"] if settings.precision == "bf16" else ["fp16", "bf16"]
    fused = [replace(DECODER, precision=precision, kernels="portable") for precision in precisions]
    if allowed_kernels(settings) == ["plain"]:
        fused = []

    def check_all(check: Check) -> list[Result]:
        results = []
        for candidate in fused:
            results.append(result := check(candidate))
            if _can_serve(result) or result.report.lacks == "memory":
                return results
            if result.report.lacks != "precision":
                break
        return [*results, check(DECODER)]

    selection = _select(check_all, family, afresh)
    if (best := selection.best) and fused and best.candidate != fused[0]:
        log.warning("The %s fails its check, so the language model runs on the %s", fused[0], best.candidate)
    return selection


def _climb(engine: Candidate, precisions: list[str], settings: Settings, check: Check) -> Iterator[Result]:
    """Check an engine's ways, fastest first, until one can serve. Only a numerical failure leads to a wider one."""
    engine = replace(engine, precision=precisions[0])
    try:
        if engine.name == "tensorrt" and not (precisions := [p for p in precisions if p in TENSORRT_PRECISIONS]):
            raise SetupError(f"it runs in {' or '.join(TENSORRT_PRECISIONS)}, not {engine.precision}")
        sets = allowed_kernels(replace(settings, precision=engine.precision)) if engine.name == "torch" else [None]
    except SetupError as error:
        yield Result(engine, CheckReport(failure=str(error)))
        return
    for kernels in sets:
        for precision in precisions:
            yield (result := check(replace(engine, precision=precision, kernels=kernels)))
            if _can_serve(result) or result.report.lacks == "memory":  # slow kernels must not outlive a full GPU
                return
            if result.report.lacks != "precision":
                break


def _select(check_all: Callable[[Check], list[Result]], family: Family, afresh: bool) -> Selection:
    """While anything passes, a failed build is not repeated at every start."""
    known: dict[Candidate, Result] = {}

    def check(candidate: Candidate, *, retry: bool) -> Result:
        if not (candidate in known and known[candidate].fresh):
            known[candidate] = result = result_for(candidate, family, retry=retry, recheck=afresh)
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


def kernel_sets(capability: tuple[int, int] | None, precision: str) -> list[str]:
    """What the `torch` engine can run on, fastest first. A CPU has no capability."""
    sets = []
    if capability is not None and precision != "fp32":
        sets += ["hopper"] * (capability == (9, 0)) + ["portable"] * (capability >= (8, 0))
    return sets + ["plain"] * (precision != "fp8")


def allowed_kernels(settings: Settings) -> list[str]:
    """The kernel sets to try, in order."""
    device, precision = resolve_device(settings), resolve_precision(settings)
    sets = kernel_sets(torch.cuda.get_device_capability(device) if device.type == "cuda" else None, precision)
    forced = os.environ.get(KERNELS_VARIABLE) or "auto"
    check_choice(KERNELS_VARIABLE, forced, ("auto", *FUSED_KERNELS, "plain"))
    if forced != "auto" and forced not in sets:
        usable = " or ".join(sets)
        raise SetupError(f"{KERNELS_VARIABLE} is {forced}, but {precision} on {device} can use only {usable} kernels")
    return sets if forced == "auto" else [forced]


def open_torch_engine(
    network: Network, settings: Settings, folder: Path | None = None, *, kernels: str = "plain"
) -> Engine:
    """On these kernels or not at all, since any others have not been checked."""
    device, precision = resolve_device(settings), resolve_precision(settings)
    slots = cache_slots(network.spec, settings)
    if kernels == "plain":
        return EagerEngine(network, device, precision, settings.frame_budget, slots)
    open_fused = resolve_name(RUNNERS[type(network.spec)].fused)
    return open_fused(network, kernels, device, precision, settings.frame_budget, slots)


def open_torch_decoder(model: LanguageModel, settings: Settings, folder: Path | None, *, kernels: str) -> DecoderEngine:
    device = resolve_device(settings)
    if kernels == "plain":
        return EagerDecoder(model, device)
    from f5serve.engine.decoder.fused import FusedDecoder

    if not FusedDecoder.fits(model.spec):
        raise SetupError(f"the {kernels} kernels need {FusedDecoder.needs}")
    return FusedDecoder(model, device, settings.precision)


def open_torch_vocoder(vocoder: Vocoder, settings: Settings, folder: Path | None) -> Vocode:
    return vocoder.open(resolve_device(settings))
