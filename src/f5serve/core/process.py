"""Child processes that never outlive their use, nor this process."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any


class Child(subprocess.Popen[bytes]):
    """It and its descendants are killed by `stop`, at the end of its `with` block, or when this process dies.

    It has a session of its own, so that Ctrl-C reaches only its parent, which stops things in the right order.
    """

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None, **streams: Any) -> None:
        streams.setdefault("stdin", subprocess.DEVNULL)
        super().__init__(command, env={**os.environ, **(variables or {})}, start_new_session=True, **streams)
        self._tie = ExitStack()
        self._tie.enter_context(if_killed('kill -s KILL -- "-$1"', self.pid))

    @classmethod
    def python(
        cls, module: str, *arguments: str, variables: Mapping[str, str] | None = None, **streams: Any
    ) -> "Child":
        """It imports from where this process does, and not from whatever the working folder holds."""
        path = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
        return cls([sys.executable, "-u", "-m", module, *arguments], {**path, **(variables or {})}, **streams)

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        self._tie.close()

    def __exit__(self, *error: Any) -> None:
        self.stop()
        with suppress(BrokenPipeError):  # from closing its input
            super().__exit__(*error)


def ending(status: int) -> str:
    """An exit status in words, to follow a subject."""
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which usually means that the host ran out of memory" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"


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
