"""Plants faults in the sampler of a real f5_tts process, which finds this file on its search path.

A request chooses its fault by its `sway`. See tests/server/helpers.py.
"""

import os
import time
import weakref
from pathlib import Path


def plant(gate):
    import torch

    from f5serve.synthesis.sampler import Sampler

    real_step = Sampler.step

    def step(self, flows):
        faults = [flow.task.options.sway for flow in flows]
        if 0.2 in faults:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if 0.4 in faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if 0.5 in faults:
            weakref.finalize(flows[faults.index(0.5)].task, gate.with_name("freed").touch)
        moving = [flow for flow in flows if flow.task.options.sway != 0.1 or not gate.exists()]
        if moving:
            real_step(self, moving)
        else:
            time.sleep(0.02)
        if 0.3 in faults:
            for flow in moving:  # as NaN would cross an attention mask
                flow.state.fill_(float("nan"))

    def refuse(*arguments):
        raise RuntimeError("no kernel image is available")

    Sampler.step = step
    if os.environ.get("FAULT_WHILE_LOADING"):
        Sampler.__init__ = refuse


if b"/f5_tts/1/" in Path("/proc/self/cmdline").read_bytes():
    plant(Path(os.environ["FAULT_GATE"]))
