"""The private folder and the shared memory of one Triton, both removed when it has gone."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from f5serve.core.errors import SetupError
from f5serve.server.capacity import SHARED_MEMORY_BYTES

_SHARED_MEMORY = Path("/dev/shm")
_PYTHON_MODELS = 3


@contextmanager
def workspace() -> Iterator[Path]:
    """A new folder. Shared memory regions whose names start with its name are removed with it."""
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
            yield folder
        finally:
            os.close(lock)
            for region in _SHARED_MEMORY.glob(f"{folder.name}*"):
                region.unlink(missing_ok=True)
