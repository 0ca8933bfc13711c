"""Other people's programs that tests run, and stand-ins for them."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.servers import PATIENCE

ROOT = Path(__file__).parents[2]


def program(*names):
    """The path of the first that is installed. With none, the test is skipped, or fails in CI."""
    folders = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin")])
    found = [path for name in names if (path := shutil.which(name, path=folders))]
    if not found:
        pytest.skip(f"needs {names[0]}, which .ci/run installs")
    return found[0]


def run(*command, status=0, **keywords):
    """The finished process, which must have ended with `status`."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, **keywords)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@contextmanager
def started(command, **keywords):
    """A process that is killed when the block ends, where Popen alone would wait for it.

    It heeds Ctrl-C even if the tests were started in the background, which makes them ignore it.
    """
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.Popen(command, **keywords)
    finally:
        signal.signal(signal.SIGINT, previous)
    with process:
        try:
            yield process
        finally:
            process.kill()


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
