"""What a speech request may hold, and what reaches Triton."""

import codecs
import json
import logging

import numpy as np
import pytest
import soundfile

from f5serve.core.options import Options
from f5serve.streaming.model_info import F5_TTS
from tests.gateway.helpers import (
    JOHN,
    LINDA,
    SEVERAL_CHUNKS,
    SPEECH,
    VOICES,
    WORDS,
    inline,
    refusal,
    seconds,
    speak,
    upload,
    wav,
)
from tests.support.tone_triton import chunk_index, length

MARKS = "a" + "\u0315\u0300" * 20_000  # sorting them, as normalisation does, takes the square of their count


@pytest.mark.slow
def test_the_default_is_mp3_in_the_default_voice(http, triton):
    response = http.post(SPEECH, json={"input": "Hello there."})
    assert response.headers["content-type"] == "audio/mpeg"
    assert seconds(response.content, "mp3") == pytest.approx(length(triton.calls[0]), abs=0.1)
    assert len(triton.calls[0].clip.samples) == soundfile.info(JOHN).frames


def test_every_option_reaches_triton(http, triton):
    options = {"steps": 7, "cfg_strength": 1.5, "sway": 0.5, "speed": 1.25, "seed": 9, "language": "en"}
    response = speak(http, **options, priority="bulk")
    assert triton.calls[0].options == Options(**options | {"speed": 1.0}, priority="bulk")  # the gateway stretches
    assert len(response.content) == pytest.approx(len(speak(http).content) / 1.25, abs=2)
    assert response.headers["x-seed"] == "9"


def test_nulls_and_unknown_fields_change_nothing(http, triton):
    speak(http, seed=1, speed=None, voice=None, model=None, instructions="Be cheerful.", user="someone")
    assert triton.calls[0].options == Options(seed=1).over(F5_TTS.defaults)


def test_a_header_names_the_fields_that_had_no_effect(http):
    def named(**fields):
        return speak(http, **fields).headers.get("x-ignored-fields")

    assert named(model="tts-1", voice="alloy", user=None) is None
    assert named(speed=2, stream=False) is None
    assert named(speed=2, duration=1, stream=False, stream_format="sse") == "speed, stream"
    assert named(instructions="Be cheerful.", task_type="Base", stream=True) == "instructions, task_type"
    assert named(**{"größe\r\nX-Seed: 1, a": 0}) == "gr%C3%B6%C3%9Fe%0D%0AX-Seed:%201%2C%20a"
    many = named(**{f"{index}{'é' * 1_000}": 0 for index in range(1_000)})
    assert many.endswith(", ...") and len(many) < 2_000
    assert upload(http, consent="yes").headers["x-ignored-fields"] == "consent"


def test_a_clip_may_come_under_vllm_omnis_names(http, triton):
    audio, words = inline(LINDA).values()
    response = speak(http, ref_audio=audio, ref_text=words, voice="alloy")
    assert response.headers["x-ignored-fields"] == "voice"
    assert len(triton.calls[0].clip.samples) == soundfile.info(LINDA).frames
    both = speak(http, **inline(JOHN), ref_audio=audio)
    assert both.headers["x-ignored-fields"] == "ref_audio"
    assert len(triton.calls[1].clip.samples) == soundfile.info(JOHN).frames
    assert "together" in refusal(speak(http, ref_audio=audio), 400)
    assert upload(http, transcript="", ref_text=WORDS).json()["transcript"] == WORDS


@pytest.mark.parametrize(
    ("given", "language", "said"),
    [
        ("English", "en", "forty-seven 個."),
        ("english (US)", "en", "forty-seven 個."),
        ("Chinese", "zh", "四十七 個."),
        ("Auto", "auto", "四十七 個."),
        ("None", "none", "47 個."),
        ("", None, "四十七 個."),
    ],
)
def test_a_language_may_be_named(http, triton, given, language, said):
    speak(http, "47 個.", language=given)
    assert (triton.calls[0].options.language, triton.calls[0].text.replace(" ", "")) == (
        language,
        said.replace(" ", ""),
    )
    assert upload(http, language=given).json()["options"].get("language") == language


def test_a_choice_may_be_in_any_case_or_blank(http, triton):
    assert speak(http, response_format="WAV", stream_format="", priority="Bulk").content.startswith(b"RIFF")
    assert triton.calls[0].options.priority == "bulk"


def test_a_name_is_measured_before_it_is_normalised(http):
    short = MARKS[:5_000]
    attempts = [
        upload(http, MARKS),
        http.put(f"{VOICES}/john", data={"name": short}),
        http.get(f"{VOICES}/{short}"),
        http.delete(f"{VOICES}/{short}"),
        http.put("/v1/audio/aliases/alloy", json={"voice": short}),
    ]
    for attempt in attempts:
        assert "1 to 100 characters" in refusal(attempt, 400)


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
        ({"language": "Elvish"}, "language"),
        ({"priority": "urgent"}, "live, bulk"),
        ({"response_format": "wma"}, "mp3, opus"),
        ({"stream_format": "json"}, "stream_format"),
        ({"sample_rate": 7}, "8000"),
        ({"voice": 7}, "voice"),
        ({"voice": MARKS}, "1 to 100 characters"),
        ({"voice": {"id": MARKS}}, "1 to 100 characters"),
        ({"input": MARKS}, "marks"),
        (inline(JOHN, MARKS), "5000"),
        (inline(JOHN, MARKS[:4_000]), "marks"),
        ({"model": MARKS}, "model: String should have at most 1000"),
        ({"instructions": MARKS}, "instructions: String should have at most 20000"),
        ({"response_format": MARKS}, "response_format: String should have at most 1000"),
        ({"priority": MARKS}, "priority: String should have at most 1000"),
        ({"language": MARKS}, "language must be"),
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
    allowed = [http.patch(path).headers["allow"] for path in (SPEECH, VOICES, f"{VOICES}/john", "/health")]
    assert allowed == ["POST", "GET, POST", "GET, PUT, DELETE", "GET, HEAD"]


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
