"""Build, check and time one candidate, and keep the result on disk.

On a GPU that happens in a child process, which runs this file, so that a builder which crashes or hangs harms nothing.
"""

import faulthandler
import fcntl
import json
import logging
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core import limits
from f5serve.core.bundled import bundled
from f5serve.core.errors import F5ServeError, InputError, SetupError
from f5serve.core.settings import Settings, cache_dir
from f5serve.engine.base import CPU_FRAME_BUDGET, Engine
from f5serve.engine.parity import USUAL, Report, check_engine, check_vocoder, speech_mel
from f5serve.families.f5.load import Checkpoint, load_checkpoint
from f5serve.families.f5.spec import ModelSpec
from f5serve.nn.device import DTYPES, device_name, resolve_device
from f5serve.nn.layout import Layout
from f5serve.vocoders.vocos_checkpoint import VocoderCheckpoint, load_vocoder

log = logging.getLogger(__name__)

FORMAT = 1  # of the cache. It is in the folder's name, so that releases of two formats can share a cache
_VERDICT = "verdict.json"
TIME_LIMIT_VARIABLE = "F5SERVE_BUILD_TIMEOUT"
DEFAULT_TIME_LIMIT = 1800
USUAL_SPEECH_FRAMES = 600
_OUT_OF_MEMORY = re.compile("out.?of.?memory|ALLOC_FAILED", re.IGNORECASE)  # each library has an error of its own


@dataclass(frozen=True)
class Candidate:
    """One way to run the DiT or the vocoder.

    Its functions are named as "module:function", so that only the process that calls one imports it.
    """

    role: str  # "engine" or "vocoder"
    name: str
    loader: str  # (checkpoint, settings, folder) to an engine or a vocoder
    builder: str | None = None  # (checkpoint, settings, folder), and writes only there
    versions: str | None = None  # () to its libraries' versions; raises SetupError if they are absent
    needs_gpu: bool = False
    precision: str = "fp32"
    kernels: str | None = None  # of the `torch` engine

    def __str__(self) -> str:
        return f"{self.name} {self.role} ({', '.join(filter(None, [self.precision, self.kernels]))})"

    def is_reference(self, device: torch.device) -> bool:
        """On a CPU, `torch` is the plain model in float32."""
        return self.name == "torch" and device.type == "cpu"

    def build(self, checkpoint: Any, settings: Settings, folder: Path) -> None:
        if self.builder:
            resolve_name(self.builder)(checkpoint, replace(settings, precision=self.precision), folder)

    def load(self, checkpoint: Any, settings: Settings, folder: Path | None) -> Any:
        options = {"kernels": self.kernels} if self.kernels else {}
        return resolve_name(self.loader)(checkpoint, replace(settings, precision=self.precision), folder, **options)


@dataclass(frozen=True)
class Result:
    """What is known of a candidate, for one model on this host."""

    candidate: Candidate
    report: Report
    versions: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None  # what was built; None if it could not even be tried
    fresh: bool = False  # tried just now, and not read from the cache

    @property
    def failure_note(self) -> Path | None:
        """Where `serve` writes why Triton did not start with it, which no check outside Triton can overturn."""
        return self.folder and self.folder.with_suffix(".failed")


def result_for(
    candidate: Candidate, settings: Settings, fingerprint: str, *, retry: bool = False, recheck: bool = False
) -> Result:
    """A result in the cache stands, unless `retry` is set and it is a failure, or `recheck` is set and it is a pass.

    Raises SetupError only if the cache cannot be written.
    """
    device = resolve_device(settings)
    try:
        versions = _versions(candidate, device)
    except SetupError as error:
        return Result(candidate, Report(failure=str(error)))
    entry = Entry(f"{candidate.role}-{candidate.name}", versions | _key(candidate, settings, fingerprint))

    def stands(report: Report | None) -> bool:
        if report is None or (report.lacks == "memory" and not candidate.builder):
            return False  # the GPU may have room by now, and there is no long build to repeat
        return not (retry if report.failure else recheck)

    report, fresh = entry.read(), False
    if not stands(report):
        with entry.locked():
            report = entry.read()  # another process may have built it while we waited
            if fresh := not stands(report):
                report = _try(candidate, settings, entry, None if report is None or report.failure else report)
    assert report is not None
    if report.failure and entry.log.is_file():
        report = replace(report, failure=f"{report.failure.rstrip('.')}. Its log is {entry.log}")
    return Result(candidate, report, versions, entry.folder, fresh)


def _try(candidate: Candidate, settings: Settings, entry: "Entry", earlier_pass: Report | None) -> Report:
    if candidate.is_reference(resolve_device(settings)):  # it has no builder or driver that could crash
        log.info("Checking the %s", candidate)
        return entry.write(lambda folder: run_trial(candidate, settings, folder, build=True))
    work = "Building and checking" if candidate.builder and not earlier_pass else "Checking"
    log.info("%s the %s, which can take minutes. Its log is %s", work, candidate, entry.log)
    if not earlier_pass:
        return entry.write(lambda folder: run_isolated(candidate, settings, folder, entry.log, build=True))
    report = run_isolated(candidate, settings, entry.folder, entry.log, build=False)
    if report.failure:  # only a mismatch condemns what once passed: a running server may hold the GPU's memory
        return entry.write(lambda _: report) if report.rows else report
    # Other work on the GPU can only slow a step, so the lower time is the truer.
    report = replace(report, step_ms=tuple(map(min, report.step_ms, earlier_pass.step_ms)))
    entry.revise(report)
    return report


def _versions(candidate: Candidate, device: torch.device) -> dict[str, str]:
    if candidate.needs_gpu and device.type != "cuda":
        raise SetupError("it needs a GPU")
    versions = {"torch": str(torch.__version__)} | ({"cuda": torch.version.cuda} if torch.version.cuda else {})
    try:
        return versions | (resolve_name(candidate.versions)() if candidate.versions else {})
    except (ImportError, OSError) as error:
        raise SetupError(f"it failed to import: {error}") from error


def _key(candidate: Candidate, settings: Settings, fingerprint: str) -> dict[str, str]:
    key = {
        "weights": fingerprint,
        "precision": candidate.precision,
        "device": device_name(resolve_device(settings)),
        "f5serve source": _source_digest(),
    }
    if candidate.role == "engine":
        key |= {"frame budget": str(settings.frame_budget), "kernels": str(candidate.kernels)}
    with suppress(metadata.PackageNotFoundError):
        key["kernel compiler"] = metadata.version("triton")
    with suppress(OSError, StopIteration):
        key["driver"] = next(word for word in Path("/proc/driver/nvidia/version").read_text().split() if "." in word)
    return key


@cache
def _source_digest() -> str:
    """Of all our code, kernels included, so that an upgrade is checked afresh wherever its changes lie."""
    folders = [Path(__file__).parent.parent, bundled("patch")]
    files = sorted(file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".cu", ".cuh"))
    return digest_of([file_digest(file) for file in files])


class Entry:
    """A folder in the cache, which appears whole or not at all.

    Everything that decides what is built, or whether it passes, belongs in `key`.
    """

    def __init__(self, label: str, key: dict[str, str]) -> None:
        self._key = key
        self.folder = cache_dir() / f"engines-v{FORMAT}" / f"{label}-{digest_of(sorted(key.items()))[:16]}"
        self.log = self.folder.with_suffix(".log")

    def read(self) -> Report | None:
        """The verdict, unless the entry is absent or has been damaged since."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            verdict = json.loads((self.folder / _VERDICT).read_text(encoding="utf-8"))
            intact = all((self.folder / name).stat().st_size == size for name, size in verdict["sizes"].items())
            if intact and verdict["key"] == self._key:
                return Report.from_dict(verdict["report"])
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For writing. Replicas that start together on one volume then build once."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            lock = self.folder.with_suffix(".lock").open("w")
        except OSError as error:
            raise SetupError(
                f"Cannot write to the engine cache {self.folder.parent}: {error.strerror}. "
                "Set F5SERVE_CACHE_DIR to a folder that you can write to"
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another process that is building %s", self.folder.name)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def write(self, fill: Callable[[Path], Report]) -> Report:
        """Replace the entry by what `fill` puts in an empty folder. Of a failure, only the verdict is kept."""
        staging = self.folder.with_suffix(".partial")
        try:
            _empty(staging)
            report = fill(staging)
            if report.failure:
                _empty(staging)
            self._record(staging, report)
            shutil.rmtree(self.folder, ignore_errors=True)
            staging.rename(self.folder)
        except OSError as error:
            raise SetupError(f"Cannot write {self.folder}: {error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return report

    def revise(self, report: Report) -> None:
        """Replace the verdict, and keep what was built."""
        with suppress(OSError):  # the earlier one is a pass too
            self._record(self.folder, report)

    def _record(self, folder: Path, report: Report) -> None:
        draft = folder / f"{_VERDICT}.partial"
        files = [file for file in folder.rglob("*") if file.is_file() and not file.name.startswith(_VERDICT)]
        sizes = {str(file.relative_to(folder)): file.stat().st_size for file in files}
        verdict = {"key": self._key, "sizes": sizes, "report": asdict(report)}
        draft.write_text(json.dumps(verdict, indent=1), encoding="utf-8")
        for file in [*files, draft]:
            _flush(file)
        draft.replace(folder / _VERDICT)


def _flush(path: Path) -> None:
    """Or a power cut could leave a file of the right size and the wrong contents."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def run_trial(candidate: Candidate, settings: Settings, folder: Path, *, build: bool) -> Report:
    device = resolve_device(settings)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # TensorRT builds for the current device
    stage = "read the model"
    try:
        checkpoint = load_checkpoint(settings) if candidate.role == "engine" else load_vocoder(settings)
        if isinstance(checkpoint, Checkpoint) and (name := _too_large(checkpoint, candidate.precision)):
            return Report(failure=f"the weight {name} passes the range of {candidate.precision}", lacks="precision")
        if build:
            stage = "build"
            candidate.build(checkpoint, settings, folder)
        stage = "load"
        loaded = candidate.load(checkpoint, settings, folder)
        stage = "run"
        if isinstance(checkpoint, VocoderCheckpoint):
            report, steps = check_vocoder(loaded, checkpoint, device), _vocoder_steps(loaded, checkpoint)
        else:
            report = check_engine(loaded, checkpoint, is_reference=candidate.is_reference(device))
            steps = _engine_steps(loaded, checkpoint.spec)
        return report if report.failure else replace(report, step_ms=tuple(_time(step, device) for step in steps))
    except F5ServeError as error:
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
    lacks = "memory" if _OUT_OF_MEMORY.search(cause) else None
    return Report(failure=f"it failed to {stage}: {cause.strip():.2000}", lacks=lacks)


def _too_large(checkpoint: Checkpoint, precision: str) -> str | None:
    """The converter would refuse such a weight, and that must not pass for a fault of the builder."""
    largest = torch.finfo(DTYPES[precision]).max
    return next((name for name, weight in checkpoint.dit.items() if weight.abs().max() > largest), None)


def _engine_steps(engine: Engine, spec: ModelSpec) -> Iterator[Callable[[], object]]:
    """The two sequences of a usual request, and then as many as a step of serving holds."""
    budget = engine.frame_budget if engine.device.type == "cuda" else CPU_FRAME_BUDGET
    for count in (2, min(budget // USUAL.frames, limits.MAX_SEQUENCES)):
        layout = Layout((USUAL.frames,) * count)
        x = USUAL.state(spec.mel).repeat(count, 1).to(engine.device)
        condition = torch.randn(layout.frames, spec.dim, device=engine.device).to(DTYPES[engine.precision])
        yield partial(engine.velocity, x, condition, torch.full((count,), USUAL.time), layout)


def _vocoder_steps(vocode: Callable[..., object], checkpoint: VocoderCheckpoint) -> Iterator[Callable[[], object]]:
    for frames in (USUAL_SPEECH_FRAMES, limits.MAX_FRAMES):
        yield partial(vocode, speech_mel(frames, checkpoint.spec.mel).T.contiguous().numpy())


def _time(step: Callable[[], object], device: torch.device) -> float:
    """Milliseconds. A GPU gets steps back to back, as in serving; a CPU has one candidate, and takes one step."""
    rounds, steps = (7, 8) if device.type == "cuda" else (1, 1)

    def timed() -> float:
        began = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return 1000 * (time.perf_counter() - began) / steps

    with torch.inference_mode():
        return statistics.median(timed() for _ in range(rounds))


def run_isolated(candidate: Candidate, settings: Settings, folder: Path, log: Path, *, build: bool) -> Report:
    """Build into `folder` if asked, and check what is there. Everything that the child prints goes to `log`."""
    limit = _time_limit()
    with tempfile.TemporaryDirectory() as scratch, log.open("wb") as output:
        answer = Path(scratch, "report.json")
        order = {
            "candidate": asdict(candidate),
            "settings": asdict(settings),
            "folder": str(folder),
            "build": build,
            "answer": str(answer),
        }
        command = [sys.executable, "-u", "-m", "f5serve.engine.build", json.dumps(order)]
        # It imports from where we do, and not from whatever the working folder holds.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
        # A session of its own, since a builder starts children too.
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        ) as child:
            try:
                status = child.wait(limit)
            except subprocess.TimeoutExpired:
                return Report(failure=f"it did not finish within {limit:g} s, the limit set by {TIME_LIMIT_VARIABLE}")
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        if status == 0 and answer.is_file():
            return Report.from_dict(json.loads(answer.read_text(encoding="utf-8")))
    return Report(failure=f"its process {_ending(status)}")


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, which usually means that the host ran out of memory"
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


def _time_limit() -> float:
    text = os.environ.get(TIME_LIMIT_VARIABLE) or str(DEFAULT_TIME_LIMIT)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{TIME_LIMIT_VARIABLE} must be a number of seconds above 0, not {text!r}")


def _die_with_parent() -> None:
    """The parent holds our standard input open, so its end means that nobody is waiting any more."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _run_as_child(order: dict[str, Any]) -> None:
    faulthandler.enable()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    candidate, settings = Candidate(**order["candidate"]), Settings(**order["settings"])
    report = run_trial(candidate, settings, Path(order["folder"]), build=order["build"])
    Path(order["answer"]).write_text(json.dumps(asdict(report)), encoding="utf-8")
    os._exit(0)  # GPU libraries can crash or hang as they unload, which says nothing about the engine


if __name__ == "__main__":
    _run_as_child(json.loads(sys.argv[1]))
