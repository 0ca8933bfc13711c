"""Keep what each candidate built, and how its check ended, so that a later start repeats neither."""

import json
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

import torch
from filelock import FileLock, Timeout

import f5serve
from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core.bundled import bundled
from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import cache_dir
from f5serve.core.writing import write_file
from f5serve.engine.build import Candidate, Result, run_check
from f5serve.engine.cache_use import hold
from f5serve.engine.child import check_in_child
from f5serve.engine.parity import CheckReport
from f5serve.families.base import Family
from f5serve.nn.device import device_name, resolve_device

log = logging.getLogger(__name__)

FORMAT = 2  # it is in the folder's name, so that releases of two formats can share a cache
_RECORD = "result.json"


def result_for(candidate: Candidate, family: Family, *, retry: bool = False, recheck: bool = False) -> Result:
    """A result in the cache stands, unless `retry` is set and it is a failure, or `recheck` is set and it is a pass.

    Raises SetupError only if the cache cannot be written.
    """
    key = _key(candidate, family)
    try:
        versions = _versions(candidate, resolve_device(family.settings))
    except SetupError as error:
        return Result(candidate, CheckReport(failure=str(error)))
    entry = CacheEntry(f"{candidate.role}-{candidate.name}", versions | key)
    hold(entry.folder)

    def stands(report: CheckReport | None) -> bool:
        if report is None or (report.lacks == "memory" and not candidate.builder):
            return False  # the GPU may have room by now, and there is no long build to repeat
        return not (retry if report.failure else recheck)

    report, fresh = entry.read(), False
    if not stands(report):
        with entry.locked():
            report = entry.read()  # another process may have built it while we waited
            if fresh := not stands(report):
                report = _check(candidate, family, entry, None if report is None or report.failure else report)
    assert report is not None
    if report.failure and entry.log.is_file():
        report = replace(report, failure=f"{report.failure.rstrip('.')}. Its log is {entry.log}")
    return Result(candidate, report, versions, entry.folder, fresh)


def _check(candidate: Candidate, family: Family, entry: "CacheEntry", earlier_pass: CheckReport | None) -> CheckReport:
    settings = family.settings
    if candidate.is_reference(resolve_device(settings)):  # it has no builder or driver that could crash
        log.info("Checking the %s", candidate)
        return entry.write(lambda folder: run_check(candidate, family, folder, build=True))
    work = "Building and checking" if candidate.builder and not earlier_pass else "Checking"
    log.info("%s the %s, which can take minutes. Its log is %s", work, candidate, entry.log)
    if not earlier_pass:
        return entry.write(lambda folder: check_in_child(candidate, settings, folder, entry.log, build=True))
    report = check_in_child(candidate, settings, entry.folder, entry.log, build=False)
    if report.failure:  # only a mismatch condemns what once passed: a running server may hold the GPU's memory
        return entry.write(lambda _: report) if report.rows else report
    # Other work on the GPU can only slow a step, so the lower time is the truer.
    report = replace(report, step_ms=tuple(map(min, report.step_ms, earlier_pass.step_ms)))
    with suppress(OSError, InputError):  # the earlier record is a pass too
        entry.record(entry.folder, report)
    return report


def _versions(candidate: Candidate, device: torch.device) -> dict[str, str]:
    if candidate.needs_gpu and device.type != "cuda":
        raise SetupError("it needs a GPU" + (f", and runs only {candidate.only_for}" if candidate.only_for else ""))
    versions = {"torch": str(torch.__version__)} | ({"cuda": torch.version.cuda} if torch.version.cuda else {})
    try:
        return versions | (resolve_name(candidate.versions)() if candidate.versions else {})
    except (ImportError, OSError) as error:
        raise SetupError(f"it failed to import: {error}") from error


def _key(candidate: Candidate, family: Family) -> dict[str, str]:
    """With the libraries' versions, everything that decides what is built or whether it passes."""
    key = {
        "weights": (family.vocoder if candidate.role == "vocoder" else family).fingerprint,
        "precision": candidate.precision,
        "device": device_name(resolve_device(family.settings)),
        "f5serve source": _source_digest(),
    }
    if candidate.role == "engine":
        key |= {"frame budget": str(family.settings.frame_budget), "kernels": str(candidate.kernels)}
        key["block cache"] = str(family.settings.block_cache_mb)
    if candidate.role == "decoder":
        key["kernels"] = str(candidate.kernels)
    with suppress(metadata.PackageNotFoundError):
        key["kernel compiler"] = metadata.version("triton")
    with suppress(OSError, StopIteration):
        key["driver"] = next(word for word in Path("/proc/driver/nvidia/version").read_text().split() if "." in word)
    return key


@cache
def _source_digest() -> str:
    """Of all our code, kernels included, so that an upgrade is checked afresh wherever its changes lie."""
    folders = [Path(f5serve.__file__).parent, bundled("patch")]
    files = sorted(file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".cu", ".cuh"))
    return digest_of([file_digest(file) for file in files])


class CacheEntry:
    """A folder in the cache, which appears whole or not at all."""

    def __init__(self, label: str, key: dict[str, str]) -> None:
        self._key = key
        self.folder = cache_dir() / f"engines-v{FORMAT}" / f"{label}-{digest_of(sorted(key.items()))[:16]}"
        self.log = self.folder.with_suffix(".log")

    def read(self) -> CheckReport | None:
        """None if the entry is absent or has been damaged since."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((self.folder / _RECORD).read_bytes())
            intact = all((self.folder / name).stat().st_size == size for name, size in record["sizes"].items())
            if intact and record["key"] == self._key:
                return CheckReport.from_dict(record["report"])
        return None

    def locked(self) -> AbstractContextManager[object]:
        """For writing. Replicas that start together on one volume then build once."""
        lock = FileLock(self.folder.with_suffix(".lock"))
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another process that is building %s", self.folder.name)
            return lock.acquire()
        except OSError as error:
            raise SetupError(
                f"Cannot write to the engine cache {self.folder.parent}: {error.strerror}. "
                "Set F5SERVE_CACHE_DIR to a folder that you can write to"
            ) from error

    def write(self, fill: Callable[[Path], CheckReport]) -> CheckReport:
        """Replace the entry by what `fill` puts in an empty folder. Of a failure, only the record is kept."""
        staging = self.folder.with_suffix(".partial")
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            if (report := fill(staging)).failure:
                shutil.rmtree(staging)
            try:
                self.record(staging, report)
            except InputError as error:  # here a full disk is the host's fault
                raise SetupError(str(error)) from error
            shutil.rmtree(self.folder, ignore_errors=True)
            staging.rename(self.folder)
        except OSError as error:
            raise SetupError(f"Cannot write {self.folder}: {error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return report

    def record(self, folder: Path, report: CheckReport) -> None:
        files = [file for file in folder.rglob("*") if file.is_file() and file.name != _RECORD]
        for file in files:
            with file.open("rb") as opened:
                os.fsync(opened.fileno())  # or a power cut could leave a file of the right size and wrong contents
        sizes = {str(file.relative_to(folder)): file.stat().st_size for file in files}
        write_file(folder / _RECORD, json.dumps({"key": self._key, "sizes": sizes, "report": asdict(report)}, indent=1))
