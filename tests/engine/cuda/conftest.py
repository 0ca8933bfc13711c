"""Without a GPU, the portable kernels run in their compiler's interpreter, and Hopper's are only compiled."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are defined


@pytest.fixture
def kernel_set(request):
    """A class of kernels, and the device to run it on."""
    pytest.importorskip("triton")
    if request.param == "hopper":
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("needs a Hopper GPU")
        from f5serve.engine.cuda.hopper.kernels import HopperKernels

        return HopperKernels, torch.device("cuda", 0)
    if request.param == "interpreted" and torch.cuda.is_available():
        pytest.skip("these kernels run on the GPU here")
    from f5serve.engine.cuda.portable import PortableKernels

    return PortableKernels, torch.device("cpu" if request.param == "interpreted" else "cuda:0")
