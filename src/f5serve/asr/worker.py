"""`python -m f5serve.asr.worker MODEL`: Whisper for a parent process that must not import torch.

A request on standard input is a line of JSON (`bytes`, `language`) and that many bytes of 24 kHz float32 samples.
The answer is a line of JSON with `text`, or with `error` and `cause`. The worker ends as soon as its input closes.
"""

import json
import os
import select
import sys
import threading
import traceback
from functools import cache

import numpy as np

from f5serve.asr.failure import describe
from f5serve.asr.transcriber import Transcriber
from f5serve.core.errors import F5ServeError
from f5serve.core.limits import SAMPLE_RATE


def main(model_name: str) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    os.nice(10)  # live streams share these cores
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the answers
    load = cache(Transcriber)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        samples = np.frombuffer(sys.stdin.buffer.read(request["bytes"]), np.float32)
        try:
            answer = {"text": load(model_name).transcribe(samples, SAMPLE_RATE, request["language"])}
        except F5ServeError as error:
            answer = {"error": str(error), "cause": error.cause}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"Whisper failed on this clip: {describe(error)}", "cause": F5ServeError.cause}
        print(json.dumps(answer), file=answers, flush=True)


def _end_with_input() -> None:
    """A download or a transcription can go on for minutes after the parent has been killed."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
