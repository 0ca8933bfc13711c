import sys
from functools import cache

import pytest
import torch

from f5serve.engine.tensorrt import build, library, runner
from f5serve.engine.trtllm import build as trtllm_build
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.registry import open_family
from f5serve.vocoders.vocos import VocosSpec
from tests.engine.nvidia.models import SPECS
from tests.engine.nvidia.tensorrt_double import Gpu


@pytest.fixture(scope="session")
def family_of(tmp_path_factory):
    @cache
    def load(name):
        folder = tmp_path_factory.mktemp("model")
        return open_family(write_seeded_model(folder, SPECS[name], VocosSpec(dim=32, ff_dim=64, depth=1)))

    return load


@pytest.fixture(scope="session")
def network_of(family_of):
    return cache(lambda name: family_of(name).load_network())


@pytest.fixture
def gpu(monkeypatch):
    """The CPU passes for a GPU that has TensorRT."""
    double = Gpu(monkeypatch)
    monkeypatch.setitem(sys.modules, "tensorrt", double)
    monkeypatch.setattr(library, "gpu_for", lambda settings: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    for module in (build, trtllm_build, runner):
        monkeypatch.setattr(module, "resolve_precision", lambda settings: settings.precision)
    return double
