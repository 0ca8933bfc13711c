"""Which kernels the torch engine takes, and on a GPU, that each choice serves the demo voice."""

import logging

import numpy as np
import pytest
import torch

from f5serve import Synthesizer
from f5serve.checkpoint.load import load_checkpoint
from f5serve.core import limits
from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings
from f5serve.engine import torch_engine
from f5serve.engine.parity import check_engine
from f5serve.engine.seam import resolve_precision
from f5serve.engine.torch_engine import kernel_families, open_torch_engine


@pytest.fixture
def pretend_gpu(monkeypatch):
    def pretend(capability):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")

    return pretend


@pytest.mark.parametrize(
    ("capability", "precision", "families"),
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
def test_kernels_by_capability(capability, precision, families):
    assert kernel_families(capability, precision) == families


def test_fp8_where_there_is_none_is_a_clear_error(pretend_gpu):
    with pytest.raises(SetupError, match="fp8 needs a GPU"):
        resolve_precision(Settings(precision="fp8", device="cpu"))
    pretend_gpu((8, 6))
    with pytest.raises(SetupError, match=r"capability 8\.9.*Some GPU has 8\.6"):
        resolve_precision(Settings(precision="fp8", device="cuda"))


def test_kernels_that_fail_give_way_unless_forced(pretend_gpu, monkeypatch, caplog):
    def only_plain(family, *_):
        if family != "plain":
            raise RuntimeError(f"no compiler for {family}")
        return family

    pretend_gpu((9, 0))
    monkeypatch.setattr(torch_engine, "_open", only_plain)
    with caplog.at_level(logging.WARNING):
        assert open_torch_engine(None, Settings(device="cuda")) == "plain"
    assert "no compiler for hopper" in caplog.text and "no compiler for portable" in caplog.text
    monkeypatch.setenv("F5SERVE_KERNELS", "portable")
    with pytest.raises(RuntimeError, match="no compiler for portable"):
        open_torch_engine(None, Settings(device="cuda"))


@pytest.mark.parametrize(("forced", "error"), [("hopper", SetupError), ("fastest", InputError)])
def test_kernels_that_cannot_be_forced(forced, error, monkeypatch):
    monkeypatch.setenv("F5SERVE_KERNELS", forced)
    with pytest.raises(error, match=f"F5SERVE_KERNELS.*{forced}"):
        open_torch_engine(None, Settings(device="cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "fp8"])
@pytest.mark.parametrize("family", ["hopper", "portable", "plain"])
def test_each_family_passes_the_parity_check(family, precision, monkeypatch):
    capability = torch.cuda.get_device_capability()
    if family not in kernel_families(capability, precision) or (precision == "fp8" and capability < (8, 9)):
        pytest.skip("not on this GPU")
    monkeypatch.setenv("F5SERVE_KERNELS", family)
    settings = Settings("demo", precision=precision)
    checkpoint = load_checkpoint(settings)
    engine = open_torch_engine(checkpoint, settings)
    assert getattr(engine, "kernels", "plain") == family
    report = check_engine(engine, checkpoint)
    print(family, precision, max(report.rows, key=lambda row: row.error))
    assert report.rows and report.failure is None


@pytest.mark.gpu
def test_nothing_compiles_or_captures_once_loaded(monkeypatch):
    import triton

    from f5serve.engine.cuda.hopper import driver

    tts = Synthesizer.load("demo")
    late = []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: late.append("capture"))
    monkeypatch.setattr(triton.runtime.JITFunction, "run", lambda *_, **__: late.append("portable kernel"))
    monkeypatch.setattr(driver, "compile_source", lambda _: late.append("hopper kernel"))
    for index, seconds in enumerate(np.linspace(0.2, 20, 40).tolist()):
        speech = tts.speak("Yes.", duration=seconds, steps=1 + index % 5, cfg_strength=index % 3)
        assert len(speech.samples) == pytest.approx(seconds * limits.SAMPLE_RATE, abs=2 * limits.HOP_LENGTH)
    assert late == []
