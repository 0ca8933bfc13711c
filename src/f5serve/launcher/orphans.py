"""Tidying that must happen even if this process is killed."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def if_killed(script: str, *arguments: object) -> Iterator[None]:
    """Have a shell run `script`, with `arguments` as $1 and on, if this process dies before the block ends.

    The shell waits on a pipe that only this process holds. Its own session spares it when a whole group is killed.
    """
    command = ["/bin/sh", "-c", f"read -r _; {script}", "f5serve-tidy", *map(str, arguments)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.kill()
