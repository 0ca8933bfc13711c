"""Cartesia's route for a whole text."""

import numpy as np
import pytest

from tests.gateway.helpers import SEVERAL_CHUNKS, decoded, pcm, refusal, seconds, speak
from tests.support.tone_triton import length


def post(http, text="Good morning to you.", **fields):
    usual = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "john"}, "language": None}
    return http.post("/tts/bytes", json={"transcript": text, **usual, **fields})


@pytest.mark.parametrize(
    ("container", "encoding", "format"),
    [
        ("raw", "pcm_s16le", "pcm"),
        ("raw", "pcm_f32le", "f32le"),
        ("raw", "pcm_mulaw", "mulaw"),
        ("raw", "pcm_alaw", "alaw"),
        ("wav", "pcm_s16le", "wav"),
        ("mp3", None, "mp3"),
    ],
)
def test_bytes_come_in_the_format_asked_for(http, triton, container, encoding, format):
    response = post(http, output_format={"container": container, "encoding": encoding, "sample_rate": 16_000})
    samples, rate = decoded(response.content, format, 16_000)
    assert len(samples) / rate == pytest.approx(length(triton.calls[0]), abs=0.15 if format == "mp3" else 0.001)
    assert rate == 16_000 and np.abs(np.fft.rfft(samples[:rate])).argmax() == 440
    assert "x-ignored-fields" not in response.headers


def test_bytes_are_the_speech_apis_with_cartesias_names(http):
    asked = post(http, SEVERAL_CHUNKS, seed=4, generation_config={"speed": 1.5, "volume": 0.5})
    usual = speak(http, SEVERAL_CHUNKS, seed=4, speed=1.5)
    np.testing.assert_allclose(pcm(asked.content), pcm(usual.content) / 2, atol=1e-4)
    assert asked.headers["x-seed"] == "4"


def test_cartesias_other_routes_say_which_are_served(http):
    assert "/tts/websocket and /tts/bytes are served" in refusal(http.post("/tts/sse"), 404)


def test_bytes_name_what_has_no_effect(http):
    audio = {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 44_100, "bit_rate": 1}
    response = post(http, output_format=audio, generation_config={"emotion": "calm"}, duration=1)
    ignored = {"duration", "output_format.bit_rate", "output_format.encoding", "generation_config.emotion"}
    assert set(response.headers["x-ignored-fields"].split(", ")) == ignored
    assert seconds(response.content, "wav") > 1.2


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"text": None}, 400, "transcript is required"),
        ({"text": " "}, 400, "empty"),
        ({"voice": {"id": "nobody"}}, 404, "nobody"),
        ({"output_format": {"container": "ogg"}}, 400, "output_format.container"),
        ({"output_format": {"sample_rate": 1}}, 400, "one of 8000"),
        ({"text": "a " * 140_000}, 413, "256 kB"),
    ],
)
def test_bad_requests_for_bytes_are_explained(http, fields, status, cause):
    assert cause in refusal(post(http, **fields), status)
