"""Find out whether one candidate may serve this model on this host, from the cache or by a trial."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

import torch

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core import limits
from f5serve.core.bundled import bundled
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.cache import Entry
from f5serve.engine.candidates import Candidate
from f5serve.engine.isolation import run_isolated
from f5serve.engine.seam import resolve_device, resolve_precision
from f5serve.engine.selection import Report, Selection
from f5serve.engine.torch_engine import VARIABLE
from f5serve.engine.trial import run_trial

log = logging.getLogger(__name__)


def vet(
    candidate: Candidate, settings: Settings, fingerprint: str, *, retry: bool = False, recheck: bool = False
) -> Selection:
    """The candidate with its report, passed or failed. Raises SetupError if it cannot even be tried here.

    A verdict in the cache stands, unless `retry` is set and it is a failure, or `recheck` is set and it is a pass.
    """
    device = resolve_device(settings)
    if candidate.lacks_fp8 and settings.precision == "fp8":
        raise SetupError("it runs in fp32 or fp16, not fp8")
    if candidate.needs_gpu and device.type != "cuda":
        raise SetupError("it needs a GPU")
    untried = Selection(
        candidate.name,
        precision=resolve_precision(settings) if candidate.role == "engine" else "fp32",
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        versions=_versions(candidate),
    )
    entry = Entry(f"{candidate.role}-{candidate.name}", _key(candidate, untried, settings, fingerprint))

    def stands(report: Report | None) -> bool:
        return report is not None and not (retry if report.failure else recheck)

    report, tried = entry.read(), False
    if not stands(report):
        with entry.locked():
            report = entry.read()  # another process may have built it while we waited
            if tried := not stands(report):
                report = _try(candidate, settings, entry, built=report is not None and not report.failure)
    assert report is not None
    if report.failure:
        sentences = [report.failure.rstrip(".")]
        if entry.log.is_file():
            sentences.append(f"Its log is {entry.log}")
        if not tried:
            sentences.append("That was at an earlier start; `f5serve check` tries again")
        report = replace(report, failure=". ".join(sentences))
    return replace(untried, folder=entry.folder, report=report)


def _try(candidate: Candidate, settings: Settings, entry: Entry, *, built: bool) -> Report:
    if candidate.is_reference(resolve_device(settings)):  # it has no builder or driver that could crash
        log.info("Checking the %s", candidate)
        return entry.write(lambda folder: run_trial(candidate, settings, folder, build=False))
    work = "Building and checking" if candidate.builder and not built else "Checking"
    log.info("%s the %s, which can take minutes. Its log is %s", work, candidate, entry.log)
    if not built:
        return entry.write(lambda folder: run_isolated(candidate, settings, folder, entry.log, build=True))
    report = run_isolated(candidate, settings, entry.folder, entry.log, build=False)
    # Only a mismatch condemns what once passed. A check can also fail because a running server holds the GPU's memory.
    return entry.write(lambda _: report) if report.failure and report.rows else report


def _versions(candidate: Candidate) -> dict[str, str]:
    versions = {"torch": str(torch.__version__)} | ({"cuda": torch.version.cuda} if torch.version.cuda else {})
    try:
        return versions | (resolve_name(candidate.versions)() if candidate.versions else {})
    except (ImportError, OSError) as error:
        raise SetupError(f"it failed to import: {error}") from error


def _key(candidate: Candidate, untried: Selection, settings: Settings, fingerprint: str) -> dict[str, str]:
    key = untried.versions | {
        "weights": fingerprint,
        "precision": untried.precision,
        "device": untried.device,
        "f5serve source": _source_digest(),
    }
    if candidate.role == "engine":
        key |= {"frame budget": str(settings.frame_budget), "kernels": os.environ.get(VARIABLE) or "auto"}
    with suppress(metadata.PackageNotFoundError):
        key["kernel compiler"] = metadata.version("triton")
    with suppress(OSError, StopIteration):
        key["driver"] = next(word for word in Path("/proc/driver/nvidia/version").read_text().split() if "." in word)
    return key


@cache
def _source_digest() -> str:
    """Of all our code that shapes an engine's result, kernels included, so that an upgrade is checked afresh."""
    root = Path(__file__).parent.parent
    packages = [root / "checkpoint", root / "engine", root / "model", bundled("patch")]
    files = sorted(file for package in packages for file in package.rglob("*") if file.suffix in (".py", ".cu", ".cuh"))
    return digest_of([file_digest(file) for file in [*files, Path(limits.__file__)]])
