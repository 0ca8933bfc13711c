"""Compile the first tile of each operation for some compute capabilities, with no GPU, and print its shared memory."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from f5serve.engine.cuda.blockwise import BlockwiseKernels
from f5serve.engine.cuda.layers import FP8, Epilogue, Linear
from f5serve.engine.cuda.network import FusedNetwork
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.unet.network import FusedUNet
from f5serve.engine.cuda.unett import FusedUNetT
from f5serve.nn.dit import DiTSpec
from f5serve.nn.unet import UNetSpec
from f5serve.nn.unett import UNetTSpec


class Target:
    """As much of a driver as the compiler asks for."""

    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability
        self.get_current_stream = lambda _: 0


def main(capability):
    triton.runtime.driver.set_active(Target(capability))
    spec, cpu, half = DiTSpec(100, 1024, 1, 16, 64, 2048, 16, block=50), torch.device("cpu"), torch.float16
    narrow = FP8 if capability >= 89 else half

    def rows(width, dtype=half):
        return torch.empty(128, width, dtype=dtype)

    def layer(outputs):
        bias = torch.empty(outputs)
        return Linear(torch.empty(outputs, 1024, dtype=narrow), bias, bias if narrow == FP8 else None)

    kernels = PortableKernels(spec, 128, cpu)
    kernels._has_descriptors = capability >= 90
    kernels.linear(rows(1024, narrow), layer(3072), rows(3072), Epilogue.ROTATE)
    kernels.linear(rows(1024, narrow), layer(2048), rows(2048, narrow), Epilogue.GELU)
    kernels.linear(rows(1024, narrow), layer(1024), rows(1024), Epilogue.GATE, rows(1024))
    kernels.attention(rows(3072), rows(1024, narrow))
    BlockwiseKernels(spec, 128, 1, cpu, half).attention(0, rows(3072), rows(1024, narrow), 1.0)

    # The kernels that only these networks have.
    sizes = 100, 64, 2, 1, 64, 64, 1
    for kind, spec in (FusedUNetT, UNetTSpec(*sizes)), (FusedNetwork, DiTSpec(*sizes, speaker_dim=192)):
        kernels = PortableKernels(spec, 128, cpu)
        kernels.linear = kernels.attention = kernels.convolution = lambda *_, **__: None
        kind(spec.module().requires_grad_(False), kernels, "fp16").run(128)
    spec = UNetSpec(middle=0, depth=1)
    kernels = PortableKernels(spec, 128, cpu)
    unet = FusedUNet(spec.module().requires_grad_(False), kernels, "fp16")
    kernels.linear = unet._block = lambda *_: None
    unet.run(128)


if __name__ == "__main__":
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda *args, **options: print(run(*args, **options | {"warmup": True}).metadata.shared)
    for each in sys.argv[1:]:
        main(int(each))
