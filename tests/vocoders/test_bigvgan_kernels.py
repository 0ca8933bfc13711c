"""BigVGAN's kernels against the plain model: small in the interpreter, and at stock size on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from f5serve.engine.parity import check_vocoder
from f5serve.vocoders.bigvgan import MEL, BigVGANSpec, runner
from f5serve.vocoders.bigvgan.network import Snake
from f5serve.vocoders.bigvgan.seeded import seeded_weights
from f5serve.vocoders.convolutional.choice import KERNEL_BOUND
from f5serve.vocoders.convolutional.launch import Rows
from f5serve.vocoders.convolutional.layers import chain
from f5serve.vocoders.convolutional.modules import Convolution
from f5serve.vocoders.probe import vocoder_probe, worst_frame
from tests.vocoders.test_bigvgan import load, write

pytest.importorskip("triton")
from f5serve.vocoders.bigvgan import fused

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
SHORT = BigVGANSpec(80, (8, 32), (16, 32), (1, 3), ((1,), (2,)), use_bias_at_final=True)  # 40 channels are padded


@pytest.fixture
def stale(monkeypatch):
    """Fresh memory holds NaN."""
    empty = Rows.empty
    monkeypatch.setattr(Rows, "empty", lambda *arguments: empty(*arguments).fill_(torch.nan))
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))


def error(found, expected):
    return worst_frame(*(torch.as_tensor(each).view(-1, MEL.hop_length) for each in (found, expected)))


@pytest.mark.parametrize("length", [1, 2, 5, 16, 21])
def test_the_snake_matches_at_both_ends_and_between_runs(monkeypatch, stale, length):
    monkeypatch.setattr(fused, "_SNAKE_TILE", fused._SNAKE_TILE | {"RUNS": 4, "RUN": 4})
    torch.manual_seed(length)
    snake, after = Snake(32).requires_grad_(False).to(DEVICE), Convolution(32, 32, 1).requires_grad_(False).to(DEVICE)
    snake.alpha.normal_(), snake.beta.normal_()
    [(table, _)] = chain([[(snake, after)]], {after: torch.full((32,), 16.0, device=DEVICE)}, torch.float32)
    rows = Rows(torch.tensor(length, dtype=torch.int32, device=DEVICE), 24, 1)
    x = rows.empty(1, 32)
    x[:, :length].normal_()
    found = fused._snake(x, table, rows)
    torch.testing.assert_close(found[:, :length], snake(x[:, :length].mT).mT, atol=1e-4, rtol=0)
    assert found[:, length:].isnan().all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about the overflow
def test_float16_is_right_on_weights_beyond_its_range_and_reads_no_stale_row(tmp_path, monkeypatch, stale, caplog):
    weights = seeded_weights(SHORT, 0)
    weights["conv_pre.weight_g"] *= 1e6
    weights["ups.0.0.weight_g"] /= 1e6
    network = load(write(tmp_path, SHORT, weights)).reference()
    if DEVICE.type == "cpu":  # the interpreter's time goes by the count of programs and steps
        monkeypatch.setattr(runner, "LENGTH_BUCKETS", (4, 4_096))
        monkeypatch.setattr(fused, "_SNAKE_TILE", fused._SNAKE_TILE | {"RUNS": 1_024, "RUN": 1})
    vocode, plain = runner.fastest(network, DEVICE, [1]), runner.plain_runner(network, DEVICE)
    assert vocode.dtype == torch.float16 and not caplog.text
    mel = vocoder_probe(3, MEL).numpy()
    assert error(vocode.run(mel, 1), plain(mel, 1)) < 3e-3
    loud = 1e6 * mel[:, :1]
    assert np.array_equal(vocode(loud), plain(loud))


@pytest.mark.gpu
def test_at_stock_size_it_passes_the_check_in_float16_from_any_thread_and_in_any_window(tmp_path, monkeypatch):
    bigvgan = load(write(tmp_path, BigVGANSpec()))
    vocode = bigvgan.open(DEVICE)
    assert vocode.dtype == torch.float16
    assert max(row.error for row in check_vocoder(vocode, bigvgan, DEVICE).rows) < KERNEL_BOUND
    mels = [vocoder_probe(frames, MEL).numpy() for frames in (1, 129, 600, 4_096)] * 2
    expected = list(map(vocode, mels))
    monkeypatch.setattr(runner, "WINDOW_FRAMES", 301)
    with ThreadPoolExecutor(4) as threads:
        assert all(map(np.array_equal, threads.map(vocode, mels), expected))
