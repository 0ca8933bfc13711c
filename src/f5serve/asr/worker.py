"""`python -m f5serve.asr.worker MODEL DEVICE NICENESS`: the process that `WhisperChild` talks to.

A request on standard input is a line of JSON (`bytes`, `rate`, `language`, `max_tokens`) and that many bytes of float32
samples. The answer is a line of JSON with `text`, or with `error` and `cause`.
"""

import json
import os
import sys
import traceback
from functools import cache

import numpy as np

from f5serve.asr.transcriber import Transcriber, one_line
from f5serve.core.errors import F5ServeError


def main(model_name: str, device: str, niceness: str) -> None:
    os.nice(int(niceness))
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the answers
    load = cache(Transcriber)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        samples = np.frombuffer(sys.stdin.buffer.read(request["bytes"]), np.float32)
        try:
            whisper, limit = load(model_name, device), request["max_tokens"]
            answer = {"text": whisper.transcribe(samples, request["rate"], request["language"], max_tokens=limit)}
        except F5ServeError as error:
            answer = {"error": str(error), "cause": error.cause}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"Whisper failed on this clip: {one_line(error)}", "cause": F5ServeError.cause}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
