"""Models of other sample rates and defaults, and the clips that each is given."""

import socket
from contextlib import closing

import numpy as np
import pytest
import soundfile
import soxr

from f5serve.audio.decode import decode, resample
from f5serve.audio.silence import trim_silence
from f5serve.core.options import Options
from f5serve.gateway.voices import clips
from tests.gateway.helpers import (
    JOHN,
    SEVERAL_CHUNKS,
    VOICES,
    WORDS,
    decoded,
    inline,
    metric,
    speak,
    upload,
    wav,
)
from tests.support.tone_triton import ToneTriton

pytestmark = pytest.mark.slow

SAMPLES = soundfile.read(JOHN, dtype="float32")[0]
DEFAULTS = {"steps": 10, "cfg_strength": 0.7, "sway": 0.0, "speed": 1.25}
WHISTLE_HZ = 14_000  # more than 24 kHz can carry


@pytest.fixture
def other():
    with closing(ToneTriton(sample_rate=32_000, hop_length=640, natural_speeds=(0.5, 2), **DEFAULTS)) as triton:
        yield triton


@pytest.fixture
def http(start, triton, other):
    return start(triton.address, routes={"other": other.address})


def at_rate(rate):
    """The bundled clip, with a whistle where the rate has room for one."""
    samples = soxr.resample(SAMPLES, 24_000, rate)
    whistle = 0.02 * np.sin(2 * np.pi * WHISTLE_HZ / rate * np.arange(len(samples))) * (rate > 2 * WHISTLE_HZ)
    return (samples + whistle).astype(np.float32)


def has_whistle(clip):
    spectrum, hertz = np.abs(np.fft.rfft(clip.samples)), np.fft.rfftfreq(len(clip.samples), 1 / clip.rate)
    return 2 * spectrum[abs(hertz - WHISTLE_HZ) < 5].max() / len(clip.samples) > 0.005


@pytest.mark.parametrize(
    ("format", "asked", "rate"),
    [
        *((format, None, 32_000) for format in ("pcm", "wav", "mp3", "aac", "flac")),
        ("opus", None, 48_000),
        ("mulaw", None, 8_000),
        ("pcm", 24_000, 24_000),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_speech_has_the_models_rate_unless_another_is_asked_for_or_needed(http, format, asked, rate, stream):
    response = speak(http, model="other", response_format=format, sample_rate=asked, duration=2, stream=stream)
    samples, found = decoded(response.content, format, rate)
    assert (response.headers["x-sample-rate"], found) == (str(rate), rate)
    assert len(samples) / rate == pytest.approx(2, abs=0.1)
    assert np.abs(np.fft.rfft(samples[:rate])).argmax() == 440
    assert metric(http, "audio_seconds_total", model="other") == pytest.approx(2, abs=0.03)


def test_pauses_last_as_long_at_any_rate(http):
    usual, other = (speak(http, SEVERAL_CHUNKS, model=model, duration=25).content for model in (None, "other"))
    assert [len(usual) / 48_000, len(other) / 64_000] == pytest.approx([25, 25], abs=0.1)


def test_a_request_overrides_its_voice_and_the_voice_its_model(http, other):
    upload(http, steps=7, sway=0.5)
    speak(http, model="other", seed=1)
    speak(http, model="other", seed=1, voice="mine", steps=16)
    expected = [Options(**DEFAULTS, seed=1), Options(**DEFAULTS | {"steps": 16, "sway": 0.5}, seed=1)]
    assert [call.options for call in other.calls] == expected


def test_the_list_gives_the_rate_and_defaults_of_each_model_that_has_answered(start, triton, other):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        routes = {"other": other.address, "silent": f"127.0.0.1:{silent.getsockname()[1]}"}
        http = start(triton.address, routes=routes)
        assert speak(http).is_success and speak(http, model="other").is_success
        listed = http.get("/v1/models", timeout=3).json()["data"]
    assert [(each["id"], each["sample_rate"], each["defaults"]) for each in listed] == [
        ("f5-tts", 24_000, {"steps": 16, "cfg_strength": 2.0, "sway": -1.0, "speed": 1.0}),
        ("other", 32_000, DEFAULTS),
        ("silent", None, None),
    ]


@pytest.mark.parametrize("rate", [16_000, 24_000, 44_100, 48_000])
def test_a_clip_is_stored_at_its_own_rate_and_resampled_straight_to_each_models(http, triton, other, rate):
    samples = at_rate(rate)
    upload(http, clip=wav(samples, rate))
    assert decode(http.get(f"{VOICES}/mine/audio").content)[1] == rate
    for model, server, wanted in (("f5-tts", triton, 24_000), ("other", other, 32_000)):
        for voice in ({"voice": "mine"}, inline(wav(samples, rate))):
            assert speak(http, model=model, **voice).is_success
            assert server.calls[-1].clip.rate == wanted
            np.testing.assert_array_equal(server.calls[-1].clip.samples, resample(samples, rate, wanted))


@pytest.mark.parametrize(("rate", "silence"), [(96_000, 0), (48_000, 20)], ids=["lowered", "trimmed"])
def test_a_clip_that_is_changed_to_be_stored_keeps_its_treble(http, other, rate, silence):
    made = upload(http, clip=wav(np.pad(at_rate(rate), silence * rate), rate)).json()
    kept = trim_silence(SAMPLES, 24_000) if silence else SAMPLES  # the whistle by itself is noise
    assert made["seconds"] == pytest.approx(len(kept) / 24_000, abs=0.05)
    assert http.put(f"{VOICES}/mine", data={"transcript": f"{WORDS} Yes."}).is_success
    assert decode(http.get(f"{VOICES}/mine/audio").content)[1] == 48_000
    speak(http, model="other", voice="mine")
    assert has_whistle(other.calls[0].clip)


def test_a_stored_clip_is_resampled_once_for_each_rate(http, monkeypatch):
    upload(http, clip=wav(at_rate(44_100), 44_100))
    rates = []
    monkeypatch.setattr(clips, "resample", lambda *given: rates.append(given[1:]) or resample(*given))
    for model in ("f5-tts", "other") * 3:
        assert speak(http, model=model, voice="mine").is_success
    assert rates == [(44_100, 24_000), (44_100, 32_000)]
