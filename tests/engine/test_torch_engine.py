"""Which kernels the torch engine takes, and on a GPU, that each choice serves the demo voice."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from f5serve import demo
from f5serve.cli.clips import read_clip
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError, SetupError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.parity import check_engine
from f5serve.engine.registry import allowed_kernels, kernel_sets, open_torch_engine
from f5serve.families.registry import open_family
from f5serve.nn.device import check_gpu_in_use, precisions_to_try, resolve_device, resolve_precision
from f5serve.nn.graphs import Graphs
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.model_info import F5_TTS
from tests.support.harsh import VARIANTS, write_variant
from tests.support.programs import write_script


@pytest.fixture
def pretend_gpu(monkeypatch):
    def pretend(capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")

    return pretend


@pytest.mark.parametrize(
    ("capability", "precision", "sets"),
    [
        (None, "fp32", ["plain"]),
        ((7, 5), "fp16", ["plain"]),
        ((8, 0), "fp16", ["portable", "plain"]),
        ((8, 9), "fp8", ["portable"]),
        ((9, 0), "fp16", ["hopper", "portable", "plain"]),
        ((9, 0), "fp32", ["plain"]),
        ((10, 0), "fp8", ["portable"]),
        ((12, 0), "fp16", ["portable", "plain"]),
    ],
)
def test_kernels_by_capability(capability, precision, sets):
    assert kernel_sets(capability, precision) == sets


def test_fp8_where_there_is_none_is_a_clear_error(pretend_gpu):
    with pytest.raises(SetupError, match="fp8 needs a GPU"):
        resolve_precision(Settings(precision="fp8", device="cpu"))
    pretend_gpu((8, 6))
    with pytest.raises(SetupError, match=r"capability 8\.9.*Some GPU has 8\.6"):
        resolve_precision(Settings(precision="fp8", device="cuda"))


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), ["fp16", "fp32"]), ((8, 0), ["fp16", "bf16", "fp32"])])
def test_auto_tries_the_precisions_that_the_gpu_has(pretend_gpu, capability, expected):
    pretend_gpu(capability)
    assert precisions_to_try(Settings()) == expected
    assert precisions_to_try(Settings(precision="fp16")) == ["fp16"]


def test_forced_kernels_have_no_second_choice(pretend_gpu, monkeypatch):
    pretend_gpu((9, 0))
    monkeypatch.setenv("F5SERVE_KERNELS", "portable")
    assert allowed_kernels(Settings()) == ["portable"]


def test_a_driver_that_is_too_old_stops_a_server_and_names_both_versions(tmp_path, monkeypatch, micro_model):
    from f5serve.launcher.repository import build_repository

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.version, "cuda", "13.1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    check_gpu_in_use(Settings())  # with no GPU at all, the CPU is right
    write_script(tmp_path / "nvidia-smi", "echo 550.54.15")
    for device in ("auto", "cuda"):
        with pytest.raises(SetupError, match=r"needs driver 580, not 550\.54\.15"):
            build_repository(replace(micro_model, device=device), tmp_path, allow_plan=False, stream_buffer_mb=1)
    write_script(tmp_path / "nvidia-smi", "echo Failed to initialize NVML: Driver/library version mismatch; exit 18")
    with pytest.raises(SetupError, match="version mismatch"):
        check_gpu_in_use(Settings())
    check_gpu_in_use(Settings(device="cpu"))
    assert resolve_device(Settings()).type == "cpu"


@pytest.mark.parametrize(("forced", "error"), [("hopper", SetupError), ("fastest", InputError)])
def test_kernels_that_cannot_be_forced(forced, error, monkeypatch):
    monkeypatch.setenv("F5SERVE_KERNELS", forced)
    with pytest.raises(error, match=f"F5SERVE_KERNELS.*{forced}"):
        allowed_kernels(Settings(device="cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("kernels", "precision"), [(name, each) for each in ("fp16", "bf16", "fp8") for name in kernel_sets((9, 0), each)]
)
def test_each_kernel_set_passes_the_parity_check_unless_it_overflows(kernels, precision, variant, tmp_path):
    capability = torch.cuda.get_device_capability()
    if kernels not in kernel_sets(capability, precision) or (precision == "fp8" and capability < (8, 9)):
        pytest.skip("not on this GPU")
    settings = replace(write_variant(variant, tmp_path), precision=precision)
    family = open_family(settings)
    network = family.load_network()
    report = check_engine(open_torch_engine(network, settings, kernels=kernels), family, network)
    if (variant, kernels, precision) == ("wide values", "plain", "fp16"):
        assert "not finite" in report.failure
    else:
        assert report.rows and report.failure is None


@pytest.mark.gpu
def test_nothing_compiles_or_captures_once_loaded(request, monkeypatch):
    import triton

    from f5serve.engine.cuda.hopper import driver

    pipeline = Pipeline.load(Settings(model="demo"))
    request.addfinalizer(pipeline.close)
    voice, late = pipeline.voice(read_clip(*demo.clip())), []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: late.append("capture"))
    monkeypatch.setattr(triton.runtime.JITFunction, "run", lambda *_, **__: late.append("portable kernel"))
    monkeypatch.setattr(driver, "compile_source", lambda _: late.append("hopper kernel"))
    for index, seconds in enumerate(np.linspace(0.2, 20, 40).tolist()):
        options = Options(duration=seconds, steps=1 + index % 5, cfg_strength=index % 3)
        samples = pipeline.synthesize(voice, Chunk("Yes.", options)).result()  # the chunker would stretch one length
        assert len(samples) == pytest.approx(seconds * F5_TTS.sample_rate, abs=2 * F5_TTS.hop_length)
    assert late == []


@pytest.mark.gpu
def test_a_capture_survives_the_garbage_of_an_earlier_model():
    x = torch.ones(4, device="cuda")
    earlier = [Graphs(lambda size: x[:size] + 1, [4], x.device)]

    def run(size):
        if torch.cuda.is_current_stream_capturing():
            cycle = [earlier.pop()]
            cycle.append(cycle)
            del cycle
            assert [[] for _ in range(1_000_000)]  # enough objects for a collection of every generation
        return 2 * x[:size]

    assert Graphs(run, [4], x.device).replay(4).tolist() == [2] * 4
