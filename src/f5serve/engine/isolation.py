"""Run a trial in a child process with a time limit, so that a builder which crashes or hangs harms nothing."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.engine.candidates import Candidate
from f5serve.engine.selection import Report

TIME_LIMIT_VARIABLE = "F5SERVE_BUILD_TIMEOUT"
DEFAULT_TIME_LIMIT = 1800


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
        command = [sys.executable, "-u", "-m", "f5serve.engine.trial", json.dumps(order)]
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
