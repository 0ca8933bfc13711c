import gc

import numpy as np
import psutil
import pytest

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.audio.limiter import Limiter
from f5serve.audio.loudness import Meter, loudness_of
from tests.support.meter import lufs, true_peak

SPEECH, RATE = decode(demo.clip()[0])


@pytest.mark.parametrize("rate", [8_000, 11_025, 24_000, 44_100])
def test_the_meter_agrees_with_the_standard_however_the_audio_is_divided(rate):
    samples, meter = resample(SPEECH, RATE, rate), Meter(rate, true_peak=True)
    for piece in np.split(samples, np.sort(np.random.default_rng(rate).integers(0, len(samples), 9))):
        meter.add(piece)
    assert meter.loudness() == pytest.approx(lufs(samples, rate), abs=0.25)
    assert meter.true_peak() == pytest.approx(true_peak(samples), abs=0.2)


def test_a_peak_in_the_last_samples_is_seen():
    meter = Meter(RATE, true_peak=True)
    meter.add(np.append(np.zeros(RATE + 5), 0.5))
    assert meter.true_peak() == pytest.approx(-6, abs=0.3)


def test_silence_has_no_loudness_and_a_short_sound_has_that_of_its_repetition():
    sine = 0.1 * np.sin(2 * np.pi * 1_000 / RATE * np.arange(RATE))
    assert [loudness_of(blocks, RATE) for blocks in ([], [np.zeros(10)], [np.zeros(RATE)])] == [None] * 3
    assert loudness_of([sine[:1_200], sine[:1_200]], RATE) == pytest.approx(-23, abs=0.1)


def test_a_meter_keeps_no_descriptor_until_a_collection():
    gc.collect()
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        for _ in range(30):
            loudness_of([SPEECH[:RATE]], RATE)
        assert psutil.Process().num_fds() < before + 10  # other tests' servers come and go
    finally:
        gc.enable()


def test_the_limiter_holds_true_peaks_and_gives_the_same_however_the_audio_is_divided():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rate = int(rng.choice([8_000, 24_000, 44_100]))
        start = rng.integers(RATE, 3 * RATE)
        samples = resample(SPEECH[start : start + RATE // 2], RATE, rate) * np.float32(rng.uniform(1, 20))
        samples *= np.hanning(len(samples)).astype(np.float32) ** 0.25
        whole, limiter = Limiter(rate, -4).add(samples, last=True), Limiter(rate, -4)
        *parts, rest = np.split(samples, np.sort(rng.integers(0, len(samples), 12)))
        divided = np.concatenate([*map(limiter.add, parts), limiter.add(rest, last=True)])
        np.testing.assert_allclose(divided, whole, atol=2e-3)
        assert len(whole) == len(samples) and true_peak(whole) <= -3.8
        assert np.array_equal(np.sign(whole), np.sign(samples))


def test_the_limiter_finds_a_peak_between_samples_and_leaves_the_rest_as_it_was():
    samples = np.float32(0.6) * np.resize(np.float32([1, 1, -1, -1]), RATE)  # its crests are 3 dB above its samples
    samples[: RATE // 2] /= 4
    limited = Limiter(RATE, -4).add(samples, last=True)
    assert np.array_equal(limited[: RATE // 2 - 480], samples[: RATE // 2 - 480])
    assert true_peak(limited[RATE // 2 :]) == pytest.approx(-4, abs=0.2)
