"""Plants faults in real model processes, which find this file on their search path.

A request chooses its fault by its `sway`. See tests/server/helpers.py.
"""

import os
import time
import weakref
from dataclasses import replace
from pathlib import Path


def plant(gate):
    import torch

    from f5serve.runtime.sampler import Sampler

    real_step = Sampler.step

    def step(self, flows):
        faults = [flow.task.options.sway for flow in flows]
        if 0.2 in faults:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if 0.4 in faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if 0.5 in faults:
            weakref.finalize(flows[faults.index(0.5)].task, gate.with_name("freed").touch)
        if 0.8 in faults:
            print("something printed", flush=True)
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


def plant_in_intake(gate):
    from f5serve.client import protocol
    from f5serve.streaming import chunker as script

    real_read, real_write = protocol.read_request, script.write_script

    def read_request(*arguments):
        text, clip, options = real_read(*arguments)
        if options.sway != 0.6:
            return text, clip, options
        gate.with_name("blocked").touch()
        while gate.exists() and not gate.with_name("unblock").exists():
            time.sleep(0.02)
        gate.with_name("unblock").unlink(missing_ok=True)
        return text, clip, replace(options, sway=0.0)

    def write_script(text, pace, options, *arguments, **keywords):
        if options.sway == 0.7:
            gate.with_name("planning").touch()
            while gate.exists():
                keywords["between"]()
                time.sleep(0.02)
        return real_write(text, pace, options, *arguments, **keywords)

    protocol.read_request, script.write_script = read_request, write_script


def plant_in_vocoder(gate):
    """A mel is held like a request, if its first value is that `sway`."""
    from f5serve.vocoders.torch_vocoder import TorchVocoder

    real_call = TorchVocoder.__call__

    def call(self, mel):
        while str(mel[0, 0]) == "0.1" and gate.exists():
            time.sleep(0.02)
        return real_call(self, mel)

    TorchVocoder.__call__ = call


PLANTERS = {"f5_tts": [plant_in_intake, plant], "f5_tts_stream": [plant_in_intake], "vocoder": [plant_in_vocoder]}
for model, planters in PLANTERS.items():
    if f"/{model}/1/".encode() in Path("/proc/self/cmdline").read_bytes():
        for planter in planters:
            planter(Path(os.environ["FAULT_GATE"]))
