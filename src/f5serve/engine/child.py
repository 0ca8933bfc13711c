"""Check a candidate in a child process, which runs this file, so that a builder that crashes or hangs harms nothing."""

import faulthandler
import json
import math
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from f5serve.core.errors import InputError
from f5serve.core.process import Child, ending
from f5serve.core.settings import Settings
from f5serve.engine.build import Candidate, run_check
from f5serve.engine.parity import CheckReport
from f5serve.families.registry import open_family

TIME_LIMIT_VARIABLE = "F5SERVE_BUILD_TIMEOUT"
DEFAULT_TIME_LIMIT = 1800


def check_in_child(candidate: Candidate, settings: Settings, folder: Path, log: Path, *, build: bool) -> CheckReport:
    """As `run_check`. Everything that the child prints goes to `log`."""
    limit = _time_limit()
    with TemporaryDirectory() as scratch, log.open("wb") as output:
        answer = Path(scratch, "report.json")
        order = json.dumps([asdict(candidate), settings.flat(), str(folder), build, str(answer)])
        with Child.python(__name__, order, stdout=output, stderr=output) as child:
            try:
                status = child.wait(limit)
            except subprocess.TimeoutExpired:
                failure = f"it did not finish within {limit:g} s, the limit set by {TIME_LIMIT_VARIABLE}"
                return CheckReport(failure=failure)
        if status == 0 and answer.is_file():
            return CheckReport.from_dict(json.loads(answer.read_bytes()))
    return CheckReport(failure=f"its process {ending(status)}")


def _time_limit() -> float:
    text = os.environ.get(TIME_LIMIT_VARIABLE) or str(DEFAULT_TIME_LIMIT)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise InputError(f"{TIME_LIMIT_VARIABLE} must be a number of seconds above 0, not {text!r}")


def _main(order: str) -> None:
    faulthandler.enable()
    candidate, settings, folder, build, answer = json.loads(order)
    report = run_check(Candidate(**candidate), open_family(Settings.from_flat(settings)), Path(folder), build=build)
    Path(answer).write_text(json.dumps(asdict(report)), encoding="utf-8")
    os._exit(0)  # GPU libraries can crash or hang as they unload, which says nothing about the engine


if __name__ == "__main__":
    _main(sys.argv[1])
