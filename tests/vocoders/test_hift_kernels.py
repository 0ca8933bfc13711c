"""HiFT's kernels against the plain model: small in the interpreter, and at stock size on a GPU."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from f5serve.core import limits
from f5serve.engine.parity import check_vocoder
from f5serve.vocoders.convolutional import choice
from f5serve.vocoders.convolutional.choice import KERNEL_BOUND
from f5serve.vocoders.hift import seeded_weights, windows
from f5serve.vocoders.hift.vocoder import fastest
from tests.vocoders.cases import (
    CENTRED,
    CENTRED_SHORT,
    CPU,
    HARSH,
    NARROW,
    SHORT,
    STOCK,
    error,
    harsh,
    hift,
    outliers,
    random_mel,
    rescaled,
    streamed,
    tiny_alphas,
)

pytest.importorskip("triton")
GPU = torch.device("cuda", 0)
DEVICE = GPU if torch.cuda.is_available() else CPU


def plain_runner(spec, weights=None):
    return windows.PlainRunner(hift(spec, weights).reference(), DEVICE)


@pytest.fixture(scope="module")
def runners():
    """On weights that are harsh in every way at once."""
    plain = plain_runner(SHORT, rescaled(outliers(tiny_alphas(seeded_weights(SHORT, 80, 0))), 1e6))
    return fastest(plain, [8]), plain


@pytest.mark.slow
def test_float16_is_right_on_harsh_weights_and_reads_no_stale_row(runners, monkeypatch):
    fused, plain = runners
    monkeypatch.setattr(torch, "empty", lambda *size, **options: torch.full(size, torch.nan, **options))
    monkeypatch.setattr(windows, "WINDOW_FRAMES", 12)
    mel = random_mel(40)
    assert fused.dtype == torch.float16
    assert error(fused.run(mel, 19), plain(mel, 19), SHORT) < 2e-3


@pytest.mark.slow
def test_centred_kernels_are_right_up_to_the_end_of_the_mel_and_read_nothing_past_it(monkeypatch):
    plain = plain_runner(CENTRED_SHORT)
    monkeypatch.setattr(torch, "empty", lambda *size, **options: torch.full(size, torch.nan, **options))
    fused, mel = fastest(plain, [9]), random_mel(CENTRED_SHORT.context + 6)
    assert fused.dtype == torch.float16
    assert error(fused.run(mel, mel.shape[1] - 4), plain(mel, mel.shape[1] - 4), CENTRED_SHORT) < 2e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about the overflow
def test_a_mel_that_overflows_float16_is_answered_by_the_plain_model(runners):
    fused, plain = runners
    mel = 1e6 * random_mel(4)
    assert np.isnan(fused.run(mel)).any()
    assert np.isfinite(samples := fused(mel)).all()
    assert np.array_equal(samples, plain(mel))


@pytest.mark.slow
def test_weights_that_float16_gets_wrong_run_in_float32(monkeypatch, caplog):
    monkeypatch.setattr(choice, "KERNEL_BOUND", 3e-5)
    assert fastest(plain_runner(SHORT), [4]).dtype == torch.float32
    assert re.search("tries a wider precision: .* the bound is 3.0e-05", caplog.text)


def test_kernels_that_cannot_run_give_way_to_the_plain_model(caplog):
    plain = plain_runner(replace(SHORT, resblock_dilation_sizes=((1,), (1, 2))))
    assert fastest(plain, [4]) is plain
    assert "its kernels cannot" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize(("spec", "variant"), [(NARROW, "seeded"), *product([STOCK, CENTRED], HARSH)])
def test_it_passes_the_parity_check_in_float16_with_room_to_spare(spec, variant):
    model = harsh(spec, variant)
    vocode = model.open(GPU)
    report = check_vocoder(vocode, model, GPU)
    assert (report.failure, vocode.dtype) == (None, torch.float16)
    assert report.error < KERNEL_BOUND / 2


@pytest.mark.gpu
@pytest.mark.parametrize("spec", [STOCK, CENTRED], ids=["causal", "centred"])
def test_parts_are_the_whole_to_the_bit_from_any_thread(spec):
    vocode = hift(spec).open(GPU)
    vocode(np.full((80, limits.MAX_FRAMES), np.nan, np.float32))  # which must leave nothing behind

    def matches(frames):
        mel, cuts = random_mel(frames, frames), np.sort(np.random.default_rng(frames).integers(4, frames, 8))
        return np.array_equal(streamed(vocode.run, mel, cuts, spec), vocode.run(mel))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(matches, [20, 64, 129, 320, 479, 1_500, limits.MAX_FRAMES]))


@pytest.mark.gpu
@pytest.mark.parametrize("spec", [STOCK, CENTRED], ids=["causal", "centred"])
def test_a_gpu_keeps_the_phase_of_a_cpu_to_the_end_of_the_longest_mel(spec):
    model, mel, start = hift(spec), random_mel(limits.MAX_FRAMES), limits.MAX_FRAMES - 30
    expected = model.open(CPU)(mel, start)
    assert error(windows.PlainRunner(model.reference(), GPU)(mel, start), expected, spec) < 5e-5
    assert error(model.open(GPU)(mel, start), expected, spec) < KERNEL_BOUND / 2
