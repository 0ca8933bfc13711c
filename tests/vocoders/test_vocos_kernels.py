"""Vocos's kernels against the plain model: small in the interpreter, and at stock size on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from f5serve.core.settings import Settings
from f5serve.engine.parity import check_vocoder
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.registry import open_family
from f5serve.nn.device import true_float32
from f5serve.vocoders.probe import vocoder_probe, worst_frame
from f5serve.vocoders.vocos import MEL, VocosSpec, runner

pytest.importorskip("triton")
from f5serve.vocoders.vocos import fused

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
SMALL = VocosSpec(dim=192, ff_dim=100, depth=2)  # a width that is no power of two, and one that must be padded


@pytest.fixture(autouse=True)
def halves_that_the_interpreter_can_multiply(monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setattr(fused, "HALF", torch.float16)


def seeded(folder, spec):
    return open_family(write_seeded_model(folder, ModelSpec(dim=64, depth=1, heads=1, text_dim=32), spec)).vocoder


def in_hops(network, mel, room):
    frames = mel.shape[1]
    inside = (torch.arange(room, device=DEVICE) < frames).float()[None, :, None]
    with true_float32():
        samples = network(F.pad(mel, (0, room - frames))[None].to(DEVICE), inside)
    return samples.view(-1, MEL.hop_length)[: frames - 1].cpu()


@pytest.mark.slow
@pytest.mark.parametrize(("frames", "room"), [(2, 2), (5, 70), (67, 70)])
def test_the_kernels_match_the_plain_model_and_read_no_stale_row(tmp_path, monkeypatch, frames, room):
    plain, mel = seeded(tmp_path, SMALL).reference().to(DEVICE), vocoder_probe(frames, MEL)
    empty = torch.Tensor.new_empty

    def stale(like, *size, **options):
        made = empty(like, *size, **options)
        return made.fill_(torch.nan) if made.is_floating_point() else made

    monkeypatch.setattr(torch.Tensor, "new_empty", stale)
    assert worst_frame(in_hops(fused.FusedVocos(plain), mel, room), in_hops(plain, mel, frames)) < 1e-4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's
def test_magnitudes_are_limited_but_a_nan_is_not_hidden(tmp_path):
    plain, mel = seeded(tmp_path, SMALL).reference().to(DEVICE), vocoder_probe(4, MEL)
    plain.head.bias[:20] = 200.0
    assert worst_frame(in_hops(fused.FusedVocos(plain), mel, 4), in_hops(plain, mel, 4)) < 1e-4
    plain.head.bias[0] = torch.nan
    assert in_hops(fused.FusedVocos(plain), mel, 4).isnan().all()


@pytest.mark.slow
def test_the_kernels_serve_only_where_they_are_right(tmp_path, monkeypatch, caplog):
    plain = seeded(tmp_path, SMALL).reference().to(DEVICE)
    assert isinstance(runner.fastest(plain, 4), fused.FusedVocos)
    assert not caplog.text
    monkeypatch.setattr(fused, "_in_pairs", lambda halves: halves)
    assert runner.fastest(plain, 4) is plain
    assert "its kernels are off by" in caplog.text


def test_a_width_that_the_kernels_cannot_take_runs_in_pytorch(tmp_path, caplog):
    plain = seeded(tmp_path, VocosSpec(dim=32, ff_dim=64, depth=1)).reference().to(DEVICE)
    assert runner.fastest(plain, 4) is plain
    assert "a multiple of 64, not 32" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("weights", ["stock size", "demo"])
def test_served_on_a_gpu_it_is_near_float32_from_any_thread(tmp_path, caplog, weights):
    vocoder = open_family(Settings(model="demo")).vocoder if weights == "demo" else seeded(tmp_path, VocosSpec())
    vocode = vocoder.open(DEVICE)
    assert "plain PyTorch" not in caplog.text
    assert max(row.error for row in check_vocoder(vocode, vocoder, DEVICE).rows) < 1e-3
    mels = [vocoder_probe(frames, MEL).numpy() for frames in (2, 129, 600, 4_096)] * 4
    with ThreadPoolExecutor(4) as threads:
        assert all(map(np.array_equal, list(threads.map(vocode, mels)), map(vocode, mels)))
