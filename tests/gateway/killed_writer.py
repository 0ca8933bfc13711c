"""`killed_writer.py STORE OUT CLIP TRANSCRIPT`: replace the voice "mine" in copies of a store, and die in each.

OUT/line-N is left by a SIGKILL at the Nth line that the store's writing code runs, for every N. OUT/byte-N is left
by a process that the kernel ended once it had written N bytes of a file.
"""

import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

from f5serve.core import writing
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.voices import folder
from f5serve.gateway.voices.store import VoiceStore
from f5serve.gateway.voices.upload import VoiceUpload


def die_at_line(number):
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (folder.__file__, writing.__file__):
            return None
        if event == "line" and next(lines) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def die_at_byte(number):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))


def is_killed(name, arm, number):
    store, out, clip, transcript = sys.argv[1:]
    copy = shutil.copytree(store, Path(out) / f"{name}-{number}")
    if not (child := os.fork()):
        arm(number)
        VoiceStore(copy).replace(OPERATOR, "mine", VoiceUpload(None, Path(clip), transcript, {"steps": 9}))
        os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    assert all(is_killed("byte", die_at_byte, number) for number in (100, 1_000, 200_000))
    for number in itertools.count():
        if not is_killed("line", die_at_line, number):
            break
