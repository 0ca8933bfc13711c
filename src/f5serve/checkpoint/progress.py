"""Show a download's progress in a log, such as a container's. The hub client draws its bar only on a terminal."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 5.0


@contextmanager
def logging_progress(label: str, folder: Path) -> Iterator[None]:
    """`folder` is where the hub client keeps the file until it is whole."""
    done = threading.Event()

    def report() -> None:
        while not (done.wait(INTERVAL_SECONDS) or sys.stderr.isatty()):
            with suppress(OSError, ValueError):  # it has not begun, or has just ended
                newest = max((file.stat() for file in folder.rglob("*.incomplete")), key=lambda file: file.st_mtime)
                log.info("Downloading %s: %.0f MB so far", label, newest.st_size / 1e6)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()
