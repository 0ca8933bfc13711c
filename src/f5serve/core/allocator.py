"""The C allocator of a process that handles many clips."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """By default glibc gives each clip's buffers back to the kernel, and the next request faults them in again.

    That costs milliseconds a request. It changes the whole process, so only our own programs call it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_ARENA_MAX, 2)  # or each of a pool's threads would come to keep buffers of its own
