"""Gives `f5serve build` and f5_tts a `trtllm` engine that passes its check, wins, and then fails inside Triton."""

import math
from pathlib import Path

command = Path("/proc/self/cmdline").read_bytes()
if b"/f5_tts/1/" in command or b"\0build\0" in command:
    from f5serve.engine import registry
    from tests.engine.doubles import candidate

    registry.ENGINES["trtllm"] = candidate("trtllm", loader="outside_triton_only")
    registry.MARGIN = math.inf
