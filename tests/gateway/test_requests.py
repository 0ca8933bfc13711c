"""What a speech request may hold, and what reaches Triton."""

import codecs
import json
import logging

import numpy as np
import pytest
import soundfile

from f5serve.core.options import Options
from tests.gateway.helpers import (
    JOHN,
    LINDA,
    SEVERAL_CHUNKS,
    SPEECH,
    WORDS,
    inline,
    refusal,
    seconds,
    speak,
    upload,
    wav,
)
from tests.support.tone_triton import chunk_index, length


def test_the_default_is_mp3_in_the_default_voice(http, triton):
    response = http.post(SPEECH, json={"input": "Hello there."})
    assert response.headers["content-type"] == "audio/mpeg"
    assert seconds(response.content, "mp3") == pytest.approx(length(triton.calls[0]), abs=0.1)
    assert len(triton.calls[0].clip.samples) == soundfile.info(JOHN).frames


def test_every_option_reaches_triton(http, triton):
    options = {"steps": 7, "cfg_strength": 1.5, "sway": 0.5, "speed": 1.25, "seed": 9, "language": "en"}
    response = speak(http, **options, priority="bulk")
    assert triton.calls[0].options == Options(**options, priority="bulk")
    assert response.headers["x-seed"] == "9"


def test_nulls_and_unknown_fields_change_nothing(http, triton):
    speak(http, seed=1, speed=None, voice=None, model=None, instructions="Be cheerful.", user="someone")
    assert triton.calls[0].options == Options(seed=1)


def test_each_chunk_is_one_call_and_only_the_first_is_urgent(http, triton):
    speak(http, SEVERAL_CHUNKS)
    calls = sorted(triton.calls, key=chunk_index)
    assert " ".join(call.text for call in calls) == SEVERAL_CHUNKS
    assert len(calls) >= 3
    assert [chunk_index(call) for call in calls if call.parameters["opening"]] == [0]
    assert len({call.parameters["stream_id"] for call in calls}) == 1


def test_a_body_with_a_byte_order_mark_and_no_content_type_is_read(http, triton):
    body = codecs.BOM_UTF8 + json.dumps({"input": "Größe"}, ensure_ascii=False).encode()
    assert http.post(SPEECH, content=body).status_code == 200
    assert triton.calls[0].text == "Größe"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": None}, "input"),
        ({"input": " "}, "empty"),
        ({"input": "a " * 100_001}, "200,000"),
        ({"input": "a " * 10_001, "stream": False}, "20,000"),
        ({"speed": 4.1}, "0.25 to 4"),
        ({"speed": True}, "speed"),
        ({"speed": "fast"}, "speed"),
        ({"speed": "nan"}, "speed"),
        ({"steps": 0}, "1 to 128"),
        ({"steps": 1.5}, "steps"),
        ({"seed": 2**63}, "seed"),
        ({"duration": 3_000}, "too long"),
        ({"language": "English"}, "language"),
        ({"priority": "urgent"}, "live, bulk"),
        ({"response_format": "wma"}, "mp3, opus"),
        ({"stream_format": "json"}, "stream_format"),
        ({"sample_rate": 7}, "8000"),
        ({"voice": 7}, "voice"),
        ({"voice": {"name": "john"}}, "voice"),
        ({"reference_text": WORDS}, "together"),
        (inline(b"not audio"), "cannot be read"),
        (inline(wav(np.zeros(48_000))), "silent"),
        (inline(JOHN, ""), "empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_field_is_named_and_never_reaches_triton(http, triton, fields, message):
    response = speak(http, **fields)
    assert message in refusal(response, 400)
    assert response.headers["x-should-retry"] == "false"
    assert not triton.calls


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"input": "\xff"}', b'{"input": "\\ud800"}', b"[" * 9_999], ids=range(6)
)
def test_a_body_that_is_no_json_object_is_refused(http, body):
    assert "The request body" in refusal(http.post(SPEECH, content=body), 400)


def test_unknown_routes_and_methods_have_openais_shape(http):
    assert "POST /audio/speech. A client's base URL must end in /v1" in refusal(http.post("/audio/speech"), 404)
    assert f"no route GET {SPEECH}" in refusal(http.get(SPEECH), 405)


def test_an_inline_clip_may_be_a_data_uri_with_line_breaks(http, triton):
    fields = inline(LINDA)
    wrapped = "\r\n".join(fields["reference_audio"][i : i + 76] for i in range(0, len(fields["reference_audio"]), 76))
    speak(http, **fields | {"reference_audio": f"data:audio/wav;base64,{wrapped}"})
    np.testing.assert_array_equal(triton.calls[0].clip.samples, soundfile.read(LINDA, dtype="float32")[0])


def test_no_url_or_file_that_a_request_names_is_opened(http, triton):
    for name in (str(JOHN), JOHN.as_uri(), str(http.base_url.join("/v1/audio/voices/john/audio"))):
        assert "no URL or path" in refusal(speak(http, reference_audio=name, reference_text=WORDS), 400)
        assert "No voice" in refusal(speak(http, voice=name), 404)
    assert not triton.calls


def test_logs_and_metrics_hold_nothing_that_a_client_wrote(http, caplog):
    with caplog.at_level(logging.DEBUG, "f5serve"):
        upload(http, "Zanzibar", transcript=f"{WORDS} Zanzibar.")
        speak(http, "Zanzibar is far.", voice="Zanzibar", model="Zanzibar")
        speak(http, speed="Zanzibar")
        http.get("/v1/audio/voices/Zanzibar?q=Zanzibar")
        http.get("/Zanzibar")
        metrics = http.get("/metrics").text
    logged = "\n".join(record.getMessage() for record in caplog.records if not record.name.startswith("http"))
    assert "POST /v1/audio/speech 200" in logged
    assert "Zanzibar" not in logged + metrics
