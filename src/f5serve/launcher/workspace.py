"""The private folder and the shared memory of one Triton, both removed when it has gone."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from f5serve.backend.capacity import SHARED_MEMORY_BYTES
from f5serve.core.errors import SetupError
from f5serve.core.process import if_killed

_SHARED_MEMORY = Path("/dev/shm")
_REGION_PREFIX = "triton_python_backend_shm_region_"
_PYTHON_MODELS = 3
_TIDY = 'sleep 1; rm -rf -- "$1" "$2"*'  # by then the processes that write there have been killed too


@contextmanager
def workspace() -> Iterator[Path]:
    """A new folder. Shared memory regions whose names start with its `region_prefix` are removed with it."""
    _remove_abandoned()
    needed, free = _PYTHON_MODELS * SHARED_MEMORY_BYTES, shutil.disk_usage(_SHARED_MEMORY).free
    if free < needed:
        raise SetupError(
            f"{_SHARED_MEMORY} has {free >> 20} MiB free, and Triton needs {needed >> 20} MiB to start. "
            "In Docker, pass --shm-size 2g"
        )
    # Triton hands paths to a shell unquoted, and a socket's path holds only 107 bytes.
    usable = re.fullmatch(r"[\w/.-]{1,70}", tempfile.gettempdir(), re.ASCII)
    with tempfile.TemporaryDirectory(prefix="f5serve-", dir=None if usable else "/tmp") as name:
        folder, lock = Path(name), os.open(name, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)  # systemd clears old temporary folders, unless they are locked
        try:
            with (_SHARED_MEMORY / f"{region_prefix(folder)}.owner").open("x") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX)
                print(folder, end="", file=owner, flush=True)
                with if_killed(_TIDY, folder, _SHARED_MEMORY / region_prefix(folder)):
                    yield folder
        finally:
            os.close(lock)
            _remove_regions(folder)


def region_prefix(folder: Path) -> str:
    """It starts as Triton's own do, since later releases keep clients out of regions so named."""
    return f"{_REGION_PREFIX}{folder.name}"


def _remove_regions(folder: Path) -> None:
    for region in _SHARED_MEMORY.glob(f"{region_prefix(folder)}*"):
        region.unlink(missing_ok=True)


def _remove_abandoned() -> None:
    """What a launcher left when all its processes were killed. In a pod, shared memory outlives the container."""
    for file in _SHARED_MEMORY.glob(f"{_REGION_PREFIX}f5serve-*.owner"):
        with suppress(OSError):
            if file.lstat().st_uid == os.getuid():
                with file.open() as owner:
                    fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if file.stem == region_prefix(folder := Path(owner.read())):
                        shutil.rmtree(folder, ignore_errors=True)
                        _remove_regions(folder)
