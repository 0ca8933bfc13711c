"""Metrics, the OpenAPI page and the routes that releases must keep."""

import logging
import re

import pytest

from tests.gateway.helpers import SPEECH, metric, refusal, speak
from tests.support.servers import wait_for


def test_metrics_count_requests_and_audio(http):
    def counts():
        by_status = [metric(http, "requests_total", route=SPEECH, status=status) for status in ("200", "400")]
        return [*by_status, metric(http, "first_audio_seconds_count"), metric(http, "audio_seconds_total")]

    before = counts()
    speak(http, duration=1.5)
    speak(http, steps=0)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == pytest.approx([1, 1, 1, 1.5], abs=0.02)


def test_each_response_has_an_id_that_finds_its_line_in_the_log(http, caplog):
    with caplog.at_level(logging.INFO, "f5serve"):
        ids = [speak(http, steps=steps).headers["x-request-id"] for steps in (1, 0)]
        for id, status in zip(ids, (200, 400), strict=True):
            wait_for(lambda line=f"{SPEECH} {status} .* request_id={id}": re.search(line, caplog.text), "the line")


@pytest.mark.parametrize("path", ["/health", "/ready"])
def test_a_monitor_may_ask_with_head(http, path):
    wait_for(lambda: http.get(path).status_code == 200, "the gateway")
    assert http.head(path).status_code == 200


def test_the_openapi_page_loads_everything_from_the_gateway(http):
    page = http.get("/docs").text
    sources = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(sources) >= 3 and "://" not in page
    assert all(http.get(source).status_code == 200 for source in sources)


def test_the_public_routes_and_fields(http):
    paths = http.get("/openapi.json").json()["paths"]
    assert {path: sorted(methods) for path, methods in paths.items()} == {
        "/v1/audio/speech": ["post"],
        "/tts/bytes": ["post"],
        "/tts/websocket": ["get"],
        "/v1/audio/voices": ["get", "post"],
        "/v1/audio/voices/{voice}": ["delete", "get", "put"],
        "/v1/audio/voices/{voice}/audio": ["get"],
        "/v1/audio/aliases/{alias}": ["delete", "put"],
        "/v1/audio/transcriptions": ["post"],
        "/v1/jobs/model": ["get"],
        "/v1/jobs/voice": ["get"],
        "/v1/jobs/chunk": ["post"],
        "/v1/audio/models": ["get"],
        "/v1/models": ["get"],
        "/v1/models/{model}": ["get"],
        "/health": ["get"],
        "/ready": ["get"],
        "/metrics": ["get"],
    }
    assert set(paths[SPEECH]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]) == {
        *("input", "model", "voice", "instructions", "response_format", "stream_format", "speed"),
        *("stream", "sample_rate", "duration", "steps", "cfg_strength", "sway", "seed", "language", "priority"),
        *("reference_audio", "reference_text", "ref_audio", "ref_text", "lexicon", "timestamps", "loudness"),
    }
    assert set(http.get("/v1/audio/voices/john").json()) == {
        *("id", "object", "type", "name", "created_at", "transcript", "seconds", "options", "aliases", "editable"),
        "model",
    }


def test_the_ranges_on_the_openapi_page_are_those_that_are_checked(http):
    body = http.get("/openapi.json").json()["paths"][SPEECH]["post"]["requestBody"]["content"]["application/json"]
    ranged = {name: each for name, each in body["schema"]["properties"].items() if "maximum" in each}
    assert set(ranged) == {"speed", "duration", "steps", "cfg_strength", "sway", "loudness"}
    for name, schema in ranged.items():
        assert speak(http, "Hi.", **{name: schema["minimum"]}).status_code == 200
        assert f"{name} must be" in refusal(speak(http, **{name: schema["minimum"] - 1}), 400)
        assert f"{name} must be" in refusal(speak(http, **{name: schema["maximum"] + 1}), 400)
