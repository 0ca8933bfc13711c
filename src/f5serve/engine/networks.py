"""Which fused engine and which ONNX graph run each kind of flow network. Any kind runs on the plain kernels."""

from dataclasses import dataclass

from f5serve.nn.dit import DiTSpec
from f5serve.nn.flow import NetworkSpec
from f5serve.nn.unet import UNetSpec
from f5serve.nn.unett import UNetTSpec

FUSED_KERNELS = {
    "hopper": "f5serve.engine.cuda.hopper.kernels:HopperKernels",
    "portable": "f5serve.engine.cuda.portable:PortableKernels",
}


@dataclass(frozen=True)
class Runners:
    """Each is named as "module:name", so that only the process that uses one imports it."""

    # (network, the kernel set's name, device, precision, frame budget, cache slots) to an Engine.
    # It raises SetupError if those kernels or that precision cannot run the network.
    fused: str
    graph: str  # `PaddedNetwork`, or a subclass


_PADDED = "f5serve.engine.tensorrt.export:PaddedNetwork"

RUNNERS: dict[type[NetworkSpec], Runners] = {
    DiTSpec: Runners("f5serve.engine.cuda.engine:open_dit", _PADDED),
    UNetTSpec: Runners("f5serve.engine.cuda.engine:open_unett", "f5serve.engine.tensorrt.export:PaddedUNetT"),
    UNetSpec: Runners("f5serve.engine.cuda.unet.network:open_unet", _PADDED),
}
