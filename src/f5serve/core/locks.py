"""Locks on files that may be deleted. The system ends a lock with its holder, however that dies."""

import errno
import os
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


def lock(path: Path, *, shared: bool = False, wait: bool = True, create: bool = True) -> BinaryIO:
    """Held until the returned file is closed. To delete `path`, hold a lock that shuts out its users.

    Raises BlockingIOError if it would have to wait and may not, and another OSError where there are no locks.
    """
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
    flags = (os.O_RDONLY if shared else os.O_RDWR) | os.O_NOFOLLOW | (os.O_CREAT if create else 0)
    while True:
        file = os.fdopen(os.open(path, flags, 0o666), "rb", buffering=0)
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(file.fileno()).st_nlink:  # or else it was deleted before we had the lock
                return file
        except BaseException:
            file.close()
            raise
        file.close()
