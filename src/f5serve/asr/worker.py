"""`python -m f5serve.asr.worker MODEL`: Whisper for a parent process that must not import torch.

A request on standard input is a line of JSON (`bytes`, `rate`, `language`) and that many bytes of float32 samples.
The answer is a line of JSON with `text`, or with `error` and `cause`.
"""

import json
import os
import sys
import traceback
from functools import cache

import numpy as np

from f5serve.asr.transcriber import Transcriber, one_line
from f5serve.core.errors import F5ServeError


def main(model_name: str) -> None:
    os.nice(10)  # live streams share these cores
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the answers
    load = cache(Transcriber)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        samples = np.frombuffer(sys.stdin.buffer.read(request["bytes"]), np.float32)
        try:
            answer = {"text": load(model_name).transcribe(samples, request["rate"], request["language"])}
        except F5ServeError as error:
            answer = {"error": str(error), "cause": error.cause}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": f"Whisper failed on this clip: {one_line(error)}", "cause": F5ServeError.cause}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
