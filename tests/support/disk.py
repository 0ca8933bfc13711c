"""A disk that fills at a chosen byte."""

import resource
from contextlib import contextmanager


@contextmanager
def room_for(size):
    """No file of this process can grow past `size` bytes. Keep the block short, as that goes for pytest's files too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
