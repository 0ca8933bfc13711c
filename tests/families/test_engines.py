"""The parity check and the TensorRT engines, for a small seeded model of each kind."""

from dataclasses import replace

import pytest
import torch

from f5serve.bench.seeded import TOKEN_MODELS, write_seeded
from f5serve.core.errors import SetupError
from f5serve.engine import parity
from f5serve.engine.eager import EagerEngine
from f5serve.engine.tensorrt import build
from f5serve.engine.trtllm import build as trtllm_build
from f5serve.engine.trtllm.convert import supported_spec
from f5serve.families.registry import open_family
from tests.engine.nvidia.conftest import gpu  # noqa: F401 (a fixture)
from tests.engine.nvidia.test_onnx import program

pytestmark = pytest.mark.slow

F5_NETWORKS = ("F5TTS_v1_Base", "F5TTS_Base_bigvgan")


@pytest.fixture(scope="module", params=[*F5_NETWORKS, "E2TTS_Base", *TOKEN_MODELS])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def family(name, tmp_path_factory):
    settings = write_seeded(name, tmp_path_factory.mktemp("model"), "small")
    return open_family(replace(settings, device="cpu", precision="fp32"))


@pytest.fixture(autouse=True)
def _short_probes(monkeypatch):
    """The longest sequences take most of the check's time, and nothing about them differs by family."""
    monkeypatch.setattr(parity, "_batches", lambda budget: [("batched", parity.SHORT)])
    monkeypatch.setattr(parity, "MIXED", parity.SHORT)
    monkeypatch.setattr(parity, "WITH_STREAMS", (replace(parity.SHORT[1], streamed=True), parity.SHORT[2]))


def test_the_onnx_graph_passes_the_parity_check(family, gpu, tmp_path, monkeypatch):  # noqa: F811
    """Behind our runner, with onnxruntime in TensorRT's place."""

    def compile_plan(graph, profile, path):
        gpu.store(program(graph, profile, lambda shapes: shapes["x"]), path)

    monkeypatch.setattr(build, "compile_plan", compile_plan)
    network = family.load_network()
    build.build(network, family.settings, tmp_path)
    report = parity.check_engine(build.load(network, family.settings, tmp_path), family, network)
    assert report.failure is None and report.error < 1e-4


def test_an_engine_that_misreads_its_conditions_fails_the_parity_check(family):
    class Misreading(EagerEngine):
        def velocity(self, x, condition, time, layout):
            return super().velocity(x, condition.flip(1), time, layout)

    network = family.load_network()
    report = parity.check_engine(Misreading(network, torch.device("cpu"), "fp32", 8_192), family, network)
    assert "parity checks" in report.failure


def test_trtllm_says_at_once_which_networks_it_cannot_run(name, family, gpu, tmp_path):  # noqa: F811
    if name in F5_NETWORKS:
        assert supported_spec(network := family.load_network()) is network.spec
    else:
        with pytest.raises(SetupError, match="Use tensorrt or torch"):
            trtllm_build.build(family.load_network(), family.settings, tmp_path)
