"""Built engines and their verdicts on disk. An entry appears whole or not at all."""

import fcntl
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from f5serve.checkpoint.digest import digest_of
from f5serve.core.errors import SetupError
from f5serve.core.settings import cache_dir
from f5serve.engine.selection import Report

log = logging.getLogger(__name__)

FORMAT = 1  # in the folder's name, so that two releases can share a cache without reading each other's entries
_VERDICT = "verdict.json"


class Entry:
    """Everything that decides what is built, or whether it passes, belongs in `key`."""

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
            files = [file for file in staging.rglob("*") if file.is_file()]
            sizes = {str(file.relative_to(staging)): file.stat().st_size for file in files}
            verdict = {"key": self._key, "sizes": sizes, "report": asdict(report)}
            (staging / _VERDICT).write_text(json.dumps(verdict, indent=1), encoding="utf-8")
            for file in [*files, staging / _VERDICT]:
                _flush(file)
            shutil.rmtree(self.folder, ignore_errors=True)
            staging.rename(self.folder)
        except OSError as error:
            raise SetupError(f"Cannot write {self.folder}: {error}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return report


def _flush(path: Path) -> None:
    """Or a power cut could leave a file of the right size and the wrong contents."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
