import numpy as np
import pytest

from f5serve.audio.stretch import stretch

RATE = 24_000
RATIOS = [0.25, 0.5, 0.8, 0.999, 1.3, 2, 3, 8]


def tone(hertz, length):
    return (0.3 * np.cos(2 * np.pi * hertz * np.arange(length) / RATE)).astype(np.float32)


def pitch(samples):
    return np.argmax(np.abs(np.fft.rfft(samples * np.hanning(len(samples)), 4 * RATE))) / 4


def rms(samples):
    return np.sqrt(np.mean(np.square(samples)))


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("hertz", [90, 220])
def test_pitch_and_level_are_kept(hertz, ratio):
    stretched = stretch(tone(hertz, RATE), round(ratio * RATE), RATE)
    assert pitch(stretched) == pytest.approx(hertz, rel=0.02)
    assert rms(stretched) == pytest.approx(rms(tone(hertz, RATE)), rel=0.1)


@pytest.mark.parametrize("ratio", RATIOS)
@pytest.mark.parametrize("count", [256, 701, 3_000, 30_001])
def test_the_length_is_exact_and_filled_with_sound(count, ratio):
    noise = np.random.default_rng(count).normal(0, 0.1, count).astype(np.float32)
    stretched = stretch(noise, length := round(ratio * count), RATE)
    assert (stretched.shape, stretched.dtype) == ((length,), np.float32)
    assert rms(stretched) > 0.04
    assert np.array_equal(stretched, stretch(noise, length, RATE))


@pytest.mark.parametrize("ratio", RATIOS)
def test_the_first_and_last_sounds_are_kept(ratio):
    edge = RATE // 25
    samples = np.concatenate([tone(1_000, edge), tone(200, RATE), tone(3_000, edge)])
    stretched = np.trim_zeros(stretch(samples, round(ratio * len(samples)), RATE))
    assert len(stretched) > ratio * len(samples) - max(1, ratio / 2) * RATE / 20
    part = round(ratio * edge / 3)
    assert pitch(stretched[:part]) == pytest.approx(1_000, rel=0.1)
    assert pitch(stretched[-part:]) == pytest.approx(3_000, rel=0.1)


@pytest.mark.parametrize("ratio", RATIOS)
def test_there_is_no_click_at_the_ends_or_between(ratio):
    samples = tone(200, RATE // 2)  # starts and ends at a peak
    stretched = np.pad(stretch(samples, round(ratio * len(samples)), RATE), 1)
    assert np.abs(np.diff(stretched)).max() < 2 * np.abs(np.diff(samples)).max()


def test_the_same_length_changes_nothing():
    assert np.array_equal(stretch(tone(200, 999), 999, RATE), tone(200, 999))


@pytest.mark.parametrize(("count", "length"), [(0, 100), (100, 0), (1, 8), (4, 1), (RATE, 2 * RATE)])
def test_silence_stays_silent(count, length):
    assert np.array_equal(stretch(np.zeros(count, np.float32), length, RATE), np.zeros(length))
