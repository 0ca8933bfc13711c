"""Stored voices, through the API."""

import io
from urllib.parse import quote

import numpy as np
import openai
import pytest
import soundfile
import soxr

from f5serve.audio.encode import encode
from f5serve.gateway.voices.store import OPENAI_NAMES
from tests.gateway.helpers import JOHN, LINDA, LINDAS_WORDS, VOICES, WORDS, refusal, sdk, speak, upload, wav

SAMPLES = soundfile.read(JOHN, dtype="float32")[0]
LINDAS_SAMPLES = soundfile.read(LINDA, dtype="float32")[0]


def names(http):
    return [voice["name"] for voice in http.get(VOICES).json()["voices"]]


def sent(http, triton, **fields):
    """The call that Triton gets for a speech request."""
    assert speak(http, **fields).status_code == 200
    return triton.calls[-1]


@pytest.mark.slow
def test_the_sdk_creates_uses_and_deletes_a_voice(http, triton):
    client = sdk(http)
    voice = client.audio.voices.create(
        name="Linda", audio_sample=LINDA, consent="none", extra_body={"transcript": LINDAS_WORDS, "speed": 1.5}
    )
    openai.types.audio.Voice.model_validate(voice.to_dict())
    request = {"model": "tts-1", "voice": {"id": voice.id}, "input": "Hello there.", "response_format": "pcm"}
    fast, usual = (len(client.audio.speech.create(**request, **more).content) for more in ({}, {"speed": 1}))
    np.testing.assert_array_equal(triton.calls[0].clip.samples, LINDAS_SAMPLES)
    assert usual / fast == pytest.approx(1.5, rel=0.02)
    deleted = client.audio.voices.delete(voice.id)
    assert deleted.to_dict() == {"id": voice.id, "deleted": True, "object": "audio.voice.deleted"}
    with pytest.raises(openai.NotFoundError, match=voice.id):
        client.audio.speech.create(model="tts-1", voice={"id": voice.id}, input="Hello.")


def test_a_body_of_the_wrong_kind_is_named(http):
    upload(http)
    for method, path in (("POST", VOICES), ("PUT", f"{VOICES}/mine"), ("POST", "/v1/audio/transcriptions")):
        response = http.request(method, path, json={"name": "mine", "speed": 1.5})
        assert "multipart/form-data, not application/json" in refusal(response, 400)
    assert "as application/json" in refusal(http.put("/v1/audio/aliases/nova", data={"voice": "mine"}), 400)
    assert "audio_sample=@FILE" in refusal(http.post(VOICES, data={"name": "new", "audio_sample": "me.wav"}), 400)


def test_a_new_name_is_refused_rather_than_ignored(http):
    path = f"{VOICES}/{upload(http).json()['id']}"
    assert "cannot be renamed" in refusal(http.put(path, data={"name": "other", "speed": 2}), 400)
    assert http.put(path, data={"name": "mine", "steps": 7}).json()["options"] == {"steps": 7}


def test_open_webui_finds_the_voices_and_models(http):
    assert [(each["id"], each["name"]) for each in http.get(VOICES).json()["voices"]] == [
        ("john", "john"),
        ("ljspeech", "ljspeech"),
    ]
    assert [each["id"] for each in http.get("/v1/audio/models").json()["models"]] == ["f5-tts"]


def test_a_voice_and_its_clip_are_fetched_by_name_or_id(http):
    made = upload(http, steps=7).json()
    assert made.pop("notes") == []
    assert http.get(f"{VOICES}/mine").json() == http.get(f"{VOICES}/{made['id']}").json() == made
    assert (made["transcript"], made["options"], made["editable"]) == (WORDS, {"steps": 7}, True)
    clip, rate = soundfile.read(io.BytesIO(http.get(f"{VOICES}/{made['id']}/audio").content))
    assert rate == 24_000
    np.testing.assert_allclose(clip, SAMPLES, atol=1e-4)


def test_a_request_overrides_the_options_of_its_voice(http, triton):
    upload(http, steps=7, speed=1.5)
    options = sent(http, triton, voice="mine", speed=1.0).options
    assert (options.steps, options.speed) == (7, 1.0)


def test_a_replacement_keeps_what_it_leaves_out(http):
    made = upload(http, steps=7, speed=1.5).json()
    changed = http.put(f"{VOICES}/mine", data={"transcript": f"{WORDS} Yes.", "speed": "", "sway": 0}).json()
    assert changed == made | {"transcript": f"{WORDS} Yes.", "options": {"steps": 7, "sway": 0}}
    assert (
        http.put(f"{VOICES}/mine", data={"steps": 8, "transcript": "", "language": ""}).json()["transcript"]
        == f"{WORDS} Yes."
    )


def test_a_refused_change_leaves_the_voice_as_it_was(http):
    upload(http)
    before = http.get(f"{VOICES}/mine").json()
    assert "already exists" in refusal(upload(http, clip=LINDA), 409)
    assert "nothing to change" in refusal(http.put(f"{VOICES}/mine"), 400)
    assert "steps" in refusal(http.put(f"{VOICES}/mine", data={"steps": 0}), 400)
    assert "does not match" in refusal(http.put(f"{VOICES}/mine", data={"transcript": "word " * 300}), 400)
    assert "No voice" in refusal(http.put(f"{VOICES}/other", data={"steps": 8}), 404)
    assert http.get(f"{VOICES}/mine").json() == before


def test_a_bundled_voice_cannot_be_changed_but_can_be_hidden(http, triton):
    assert "shared" in refusal(http.delete(f"{VOICES}/john"), 403)
    assert "shared" in refusal(http.put(f"{VOICES}/john", data={"steps": 8}), 403)
    upload(http, "john", LINDA)
    assert names(http) == ["john", "ljspeech"]
    np.testing.assert_array_equal(sent(http, triton, voice="john").clip.samples, LINDAS_SAMPLES)
    http.delete(f"{VOICES}/john")
    np.testing.assert_array_equal(sent(http, triton, voice="john").clip.samples, SAMPLES)


def test_each_of_openais_names_works_and_can_be_bound(http, triton):
    assert len(OPENAI_NAMES) == 13
    for name in OPENAI_NAMES:
        np.testing.assert_array_equal(sent(http, triton, voice=name).clip.samples, SAMPLES)
    upload(http, clip=LINDA)
    http.put("/v1/audio/aliases/alloy", json={"voice": "mine"})
    assert http.get(f"{VOICES}/mine").json()["aliases"] == ["alloy"]
    np.testing.assert_array_equal(sent(http, triton, voice="alloy").clip.samples, LINDAS_SAMPLES)
    np.testing.assert_array_equal(sent(http, triton, voice="ash").clip.samples, SAMPLES)
    http.delete("/v1/audio/aliases/alloy")
    np.testing.assert_array_equal(sent(http, triton, voice="alloy").clip.samples, SAMPLES)
    assert "alloy, ash" in refusal(http.put("/v1/audio/aliases/bob", json={"voice": "mine"}), 400)
    assert "No voice" in refusal(http.put("/v1/audio/aliases/ash", json={"voice": "bob"}), 404)


def test_a_deleted_voice_takes_its_aliases_with_it(http):
    upload(http)
    http.put("/v1/audio/aliases/alloy", json={"voice": "mine"})
    http.delete(f"{VOICES}/mine")
    assert upload(http, clip=LINDA).json()["aliases"] == []
    assert http.get(f"{VOICES}/alloy").json()["name"] == "john"


@pytest.mark.parametrize(
    "name",
    [
        "../../up",
        "/tmp/x",
        "a/audio",
        "a\\b",
        "CON",
        "<b>=1+1",
        "50% ?#",
        "小明",
        pytest.param("é" * 100, id="longest"),
    ],
)
def test_names_are_text_and_never_paths(start, triton, tmp_path, name):
    http = start(triton.address)
    made = upload(http, name).json()
    assert made["name"] == names(http)[0] == name
    assert speak(http, voice=name).status_code == 200
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert files - {"voices/.lock"} == {"voices/store.json", f"voices/operator/{made['id']}.zip"}
    assert http.delete(f"{VOICES}/{quote(name, safe='')}").json()["id"] == made["id"]


def test_names_that_look_the_same_are_the_same(http):
    upload(http, " Zoe\u0308 ")
    assert speak(http, voice="Zo\u00eb").status_code == 200


@pytest.mark.parametrize("name", ["", " ", "x" * 101, "a\nb", "a\0b", "voice_" + "0" * 24])
def test_a_bad_name_is_refused(http, name):
    assert "name" in refusal(upload(http, name), 400)


def test_any_kind_of_file_gives_the_same_clip(http):
    def stored_seconds(name, clip):
        return upload(http, name, clip).json()["seconds"]

    plain = stored_seconds("plain", JOHN)
    clips = {
        "8 kHz": wav(soxr.resample(SAMPLES, 24_000, 8_000), 8_000, subtype="PCM_U8"),
        "stereo": wav(np.stack([soxr.resample(SAMPLES, 24_000, 44_100)] * 2, 1), 44_100, subtype="PCM_24"),
        **{format: encode(SAMPLES, 24_000, format, 48_000) for format in ("flac", "mp3", "opus", "aac")},
    }
    for name, clip in clips.items():
        assert stored_seconds(name, clip) == pytest.approx(plain, rel=0.02), name


@pytest.mark.parametrize(
    ("clip", "transcript", "message"),
    [
        (b"", WORDS, "empty"),
        (b"#EXTM3U\njohn.wav\n", WORDS, "cannot be read"),
        (wav(np.zeros(72_000)), WORDS, "silent"),
        (wav(np.full(72_000, np.nan)), WORDS, "NaN"),
        (wav(np.random.default_rng(0).normal(0, 10 ** (-90 / 20), 72_000)), WORDS, "-65 dBFS"),
        (wav(SAMPLES[:300]), WORDS, "too short"),
        (wav(np.zeros(121 * 8_000), 8_000, format="FLAC", subtype="PCM_16"), WORDS, "limit of 120 s"),
        (JOHN, "word " * 300, "does not match"),
    ],
    ids=["empty", "playlist", "zeros", "nan", "hiss", "short", "long", "mismatch"],
)
def test_a_bad_clip_is_refused_on_upload(http, clip, transcript, message):
    assert message in refusal(upload(http, clip=clip, transcript=transcript), 400)
    assert names(http) == ["john", "ljspeech"]


def test_a_form_without_its_file_names_the_field(http):
    response = http.post(VOICES, data={"name": "mine", "audio_sample": str(JOHN), "transcript": WORDS})
    assert refusal(response, 400).startswith("audio_sample")
    assert refusal(http.post(VOICES, data={"name": "mine"}), 400).startswith("audio_sample")
