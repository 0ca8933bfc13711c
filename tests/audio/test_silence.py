import numpy as np
import pytest

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.silence import has_noisy_ends, trim_silence

RATE = 24_000
CLIPS = {name: decode(demo.clip(name)[0])[0] for name in demo.VOICES}
SPEECH = trim_silence(CLIPS["john"], RATE)
WORD = SPEECH[: RATE // 6]  # "Good"


def noise(kind, length, dbfs):
    hertz, white = np.fft.rfftfreq(length, 1 / RATE), np.random.default_rng(length).normal(size=length)
    if kind == "hum":
        samples = sum(np.sin(2 * np.pi * 50 * each * np.arange(length) / RATE) / each**2 for each in (1, 2, 3))
    else:
        slope = {"white": 0, "pink": 0.5, "brown": 1, "hiss": -2}[kind]
        samples = np.fft.irfft(np.fft.rfft(white) / np.maximum(hertz, 20) ** slope, length)
    return (samples / samples.std() * 10 ** (dbfs / 20)).astype(np.float32)


def quiet(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def kept(*parts):
    return len(trim_silence(np.concatenate(parts), RATE))


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("kind", ["white", "pink", "brown", "hum"])
@pytest.mark.parametrize("dbfs", [-45, -40, -32])
def test_noise_at_the_ends_or_throughout_leaves_the_length_of_speech(name, kind, dbfs):
    clip, end = CLIPS[name], noise(kind, 3 * RATE, dbfs)
    throughout = np.pad(clip, RATE) + noise(kind, len(clip) + 2 * RATE, dbfs)
    for parts in [(end, clip, end), (end, clip), (quiet(1), end, clip, end, quiet(1)), (throughout,)]:
        assert kept(*parts) == pytest.approx(kept(clip), rel=0.05)


@pytest.mark.parametrize("name", CLIPS)
def test_a_short_noisy_end_is_known_by_the_pauses(name):
    clip = CLIPS[name]
    assert kept(clip + noise("white", len(clip), -40)) == pytest.approx(kept(clip), rel=0.03)


@pytest.mark.parametrize("gap", [0.3, 3])
@pytest.mark.parametrize("dbfs", [-90, -40])
@pytest.mark.parametrize("decay", [1, 200])
def test_clicks_at_the_ends_leave_the_length_of_speech(gap, dbfs, decay):
    click = (0.9 * np.exp(-np.arange(2_000) / decay) * np.cos(np.arange(2_000))).astype(np.float32)
    samples = np.concatenate([click, quiet(gap), SPEECH, quiet(gap), click])
    assert kept(samples + noise("white", len(samples), dbfs)) == pytest.approx(len(SPEECH), rel=0.05)


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize("level", [1, 0.1, 0.01])
def test_only_silence_is_cut_from_clean_speech_wherever_it_starts(name, level):
    for start in range(0, 7 * RATE // 10, RATE // 23):  # within the first two words
        assert not has_noisy_ends(level * CLIPS[name][start : start + 5 * RATE // 2], RATE)


@pytest.mark.parametrize(
    "sound",
    [np.append(WORD, quiet(1)), np.append(0.15 * WORD, quiet(1)), noise("hiss", RATE // 4, -36)],
    ids=["a word alone", "a soft word", "a long s"],
)
@pytest.mark.parametrize("dbfs", [-90, -40])
def test_short_and_soft_sounds_of_speech_are_kept(sound, dbfs):
    speech = np.concatenate([sound, SPEECH, sound[::-1]])
    samples = np.pad(speech, RATE) + noise("hum", len(speech) + 2 * RATE, dbfs)
    assert kept(samples) == pytest.approx(len(speech), abs=RATE // 10)


def test_the_burst_of_a_final_stop_is_no_click():
    assert not has_noisy_ends(np.concatenate([SPEECH, quiet(0.2), noise("hiss", 500, -30)]), RATE)
