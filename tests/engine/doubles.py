"""Engines, vocoders and builders that run on a CPU and behave as sound or faulty GPU ones would."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import torch

from f5serve.core import limits
from f5serve.engine.build import Candidate
from f5serve.engine.eager import EagerEngine
from f5serve.nn.dit import attend_in_turn
from f5serve.nn.layout import GAP


def candidate(name, loader="sound", builder="build", role="engine", **rest):
    return Candidate(role, name, f"{__name__}:{loader}", builder and f"{__name__}:{builder}", **rest)


class Double(EagerEngine):
    """Computes in float32 whatever precision it claims, so that only a planted fault or rounding shows."""

    def __init__(self, network, precision="fp16"):
        super().__init__(network, torch.device("cpu"), "fp32", limits.MIN_FRAME_BUDGET)
        self.precision = precision

    def velocity(self, x, condition, time, layout):
        return self._dit(x, condition, time, self.indices(layout), partial(self.attend, layout.lengths))

    def indices(self, layout):
        return layout.indices()

    def attend(self, lengths, query, key, value):
        return attend_in_turn(lengths, query, key, value)


class Fp8(Double):
    """Each block's GEMMs take e4m3, with a scale for each output channel and for each row of the input."""

    def __init__(self, network):
        super().__init__(network, "fp8")
        for block in self._dit.blocks:
            for layer in (block.qkv, block.out, block.ff_in, block.ff_out):
                layer.weight = torch.nn.Parameter(_e4m3(layer.weight, layer.weight.abs().amax(1, keepdim=True)), False)
                layer.register_forward_pre_hook(lambda _, inputs: _e4m3(inputs[0], self.peak(inputs[0])))

    def peak(self, x):
        return x.abs().amax(1, keepdim=True)


class Fp8WithOneScale(Fp8):
    def peak(self, x):
        return x.abs().max()


def _e4m3(values, peak):
    scale = peak / torch.finfo(torch.float8_e4m3fn).max
    return (values / scale).to(torch.float8_e4m3fn).float() * scale


class GapOneFrameShort(Double):
    """The outermost tap of a position convolution reaches the next sequence."""

    def indices(self, layout):
        indices = layout.indices()
        kept = torch.ones_like(indices.spaced_filled)
        kept[indices.spaced_row[list(layout.starts[1:])] - GAP] = False
        return indices._replace(
            spaced_row=indices.spaced_row - indices.sequence,
            spaced_frame=indices.spaced_frame[kept],
            spaced_filled=indices.spaced_filled[kept],
        )


class AttendsOneKeyTooFar(Double):
    def attend(self, lengths, query, key, value):
        query, key, value = (x.transpose(0, 1)[None] for x in (query, key, value))
        parts, start = [], 0
        for length in lengths:
            keys = slice(start, start + length + 1)
            own = query[:, :, start : start + length]
            parts.append(torch.nn.functional.scaled_dot_product_attention(own, key[:, :, keys], value[:, :, keys]))
            start += length
        return torch.cat(parts, dim=2)[0].transpose(0, 1)


class OneTimeForAll(Double):
    def velocity(self, x, condition, time, layout):
        return super().velocity(x, condition, time[:1].expand_as(time), layout)


class SumsValuesInHalf(Double):
    """As attention that accumulates in float16 does when every key has the same weight."""

    def attend(self, lengths, query, key, value):
        return torch.cat([(part.sum(0).half() / len(part)).float().expand_as(part) for part in value.split(lengths)])


class GarblesOneWord(Double):
    """As a kernel would that gets one tile of a sequence wrong."""

    def velocity(self, x, condition, time, layout):
        velocity = super().velocity(x, condition, time, layout)
        velocity[torch.from_numpy((layout.position >= 64) & (layout.position < 96))] = 0
        return velocity


def sound(network, settings, folder, kernels=None):
    assert (folder / "plan").read_text() == "built"
    return Double(network)


def in_its_precision(network, settings, folder, kernels=None):
    return EagerEngine(network, torch.device("cpu"), settings.precision, limits.MIN_FRAME_BUDGET)


def without_hopper(network, settings, folder, kernels):
    if kernels == "hopper":
        raise RuntimeError("no compiler")
    return Double(network)


def out_of_memory(network, settings, folder, kernels):
    raise torch.OutOfMemoryError("CUDA out of memory")


def without_cublas_memory(network, settings, folder, kernels):
    raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")


def outside_triton_only(network, settings, folder):
    if "triton_python_backend_utils" in sys.modules:
        raise RuntimeError("the plugin is registered twice")
    return Double(network)


def sound_vocoder(vocoder, settings, folder):
    return vocoder.open(torch.device("cpu"))


def leaky(network, settings, folder, kernels=None):
    return GapOneFrameShort(network)


def quiet_vocoder(vocoder, settings, folder):
    return lambda mel: 0.9 * vocoder.open(torch.device("cpu"))(mel)


def build(network, settings, folder):
    (folder / "plan").write_text("built")


def refuse(network, settings, folder):
    raise RuntimeError("no tactic fits")


def _start_helper(folder):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    (folder / "half a plan").write_text("")
    print(f"processes {os.getpid()} {helper.pid}.")


def crash(network, settings, folder):
    _start_helper(folder)
    os.kill(os.getpid(), signal.SIGSEGV)


def hang(network, settings, folder):
    _start_helper(folder)
    time.sleep(300)


def missing_library():
    raise ImportError("libnvinfer.so.10: cannot open shared object file")
