"""Plants faults in real model processes, which find this file on their search path.

A request chooses its fault by its `sway`. See tests/server/helpers.py.
"""

import os
import time
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path


def plant(gate):
    import torch

    from f5serve.families.f5.family import F5
    from f5serve.runtime.sampler import Sampler

    real_task, real_step = F5.flow_task, Sampler.step

    def flow_task(self, voice, chunk):
        task = real_task(self, voice, chunk)
        vars(task)["fault"] = chunk.options.sway
        return task

    def step(self, flows):
        faults = [vars(flow.task).get("fault") for flow in flows]
        if 0.2 in faults:
            raise torch.OutOfMemoryError("CUDA out of memory")
        if 0.4 in faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if 0.5 in faults:
            weakref.finalize(flows[faults.index(0.5)].task, gate.with_name("freed").touch)
        if 0.8 in faults:
            print("something printed", flush=True)
        moving = [flow for flow, fault in zip(flows, faults, strict=True) if fault != 0.1 or not gate.exists()]
        if moving:
            real_step(self, moving)
        else:
            time.sleep(0.02)
        if 0.3 in faults:
            for flow in moving:  # as NaN would cross an attention mask
                flow.state.fill_(float("nan"))

    def refuse(*arguments):
        raise RuntimeError("no kernel image is available")

    F5.flow_task, Sampler.step = flow_task, step
    if os.environ.get("FAULT_AS_GPU"):
        from f5serve.runtime import pipeline

        pipeline._is_gpu = lambda device: True
    if os.environ.get("FAULT_WHILE_LOADING"):
        Sampler.__init__ = refuse


def plant_in_handler(gate):
    from f5serve.client import protocol
    from f5serve.streaming import chunker

    real_read, real_plan = protocol.read_request, chunker.plan_chunks

    def read_request(*arguments):
        text, clip, options = real_read(*arguments)
        if options.sway != 0.6:
            return text, clip, options
        gate.with_name("blocked").touch()
        while gate.exists() and not gate.with_name("unblock").exists():
            time.sleep(0.02)
        gate.with_name("unblock").unlink(missing_ok=True)
        return text, clip, replace(options, sway=0.0)

    def plan_chunks(text, pace, options, *arguments, **keywords):
        if options.sway == 0.7:
            gate.with_name("planning").touch()
            while gate.exists():
                keywords["between"]()
                time.sleep(0.02)
        return real_plan(text, pace, options, *arguments, **keywords)

    protocol.read_request, chunker.plan_chunks = read_request, plan_chunks


def plant_in_vocoder(gate):
    """A mel is held like a request, if its first value is that `sway`."""
    from f5serve.vocoders.vocos import Vocos

    real_open = Vocos.open

    def held(vocode, mel, start=0):
        while str(mel[0, 0]) == "0.1" and gate.exists():
            time.sleep(0.02)
        return vocode(mel, start)

    Vocos.open = lambda self, device: partial(held, real_open(self, device))


def plant_in_local_vocoder(gate):
    """f5_tts's own copy raises while the file "vocoder" says what, and has no room if it says so at the start."""
    import torch

    from f5serve.vocoders.vocos import Vocos

    real_open, fault = Vocos.open, gate.with_name("vocoder")

    def check():
        if fault.exists():
            raise torch.OutOfMemoryError() if fault.read_text() == "memory" else RuntimeError(fault.read_text())

    def open_faulty(self, device):
        check()
        vocode = real_open(self, device)
        return lambda mel, start=0: check() or vocode(mel, start)

    Vocos.open = open_faulty


PLANTERS = {
    "f5_tts": [plant_in_handler, plant, plant_in_local_vocoder],
    "f5_tts_stream": [plant_in_handler],
    "vocoder": [plant_in_vocoder],
}
for model, planters in PLANTERS.items():
    if f"/{model}/1/".encode() in Path("/proc/self/cmdline").read_bytes():
        for planter in planters:
            planter(Path(os.environ["FAULT_GATE"]))
