"""A model that follows instructions, needs no transcript and refuses some options, beside F5 and with its voices."""

import json
import zipfile
from contextlib import closing

import pytest

from f5serve.core.options import Options
from tests.gateway.helpers import JOHN, LINDA, VOICES, WORDS, connect, inline, metric, refusal, speak, upload
from tests.gateway.test_transcripts import long_clip
from tests.support.agent import Agent
from tests.support.gateway import fake_torch, running_gateway
from tests.support.servers import wait_for
from tests.support.texts import INSTRUCTED
from tests.support.tone_triton import ToneTriton, tone

NEW = {"model": "new"}


@pytest.fixture(scope="module")
def _both(tmp_path_factory):
    voices = tmp_path_factory.mktemp("voices")
    with (
        closing(ToneTriton()) as f5,
        closing(ToneTriton(**INSTRUCTED.describe())) as new,
        running_gateway(f5.address, voices, routes={"new": new.address}) as url,
        connect(url) as http,
    ):
        wait_for(lambda: all(each["defaults"] for each in http.get("/v1/models").json()["data"]), "the descriptions")
        yield http, f5, new, voices


@pytest.fixture
def both(_both):
    """A gateway, its default model, and the one named "new"."""
    for triton in _both[1:3]:
        triton.calls.clear()
    return _both[:3]


def cartesia(http, model, **fields):
    return http.post("/tts/bytes", json={"transcript": "Hello there.", "model_id": model, **fields})


def test_instructions_reach_only_the_model_that_follows_them(both):
    http, f5, new = both
    given = {"instructions": " Speak\r\n softly.\n"}
    for model, ignored in (("f5-tts", "instructions"), ("new", None)):
        for response in (speak(http, model=model, **given), cartesia(http, model, **given)):
            assert (response.status_code, response.headers.get("x-ignored-fields")) == (200, ignored)
        with closing(Agent(http.base_url)) as agent:
            assert agent.speak(model_id=model, **given).ending["type"] == "done"
    assert [call.options.instructions for call in f5.calls + new.calls] == [None] * 3 + ["Speak softly."] * 3


def test_only_a_model_that_follows_instructions_has_the_shorter_limit(both):
    http, _, new = both
    assert speak(http, instructions="a" * 20_000).status_code == 200
    for response in (speak(http, instructions="a" * 1_001, **NEW), upload(http, "wordy", instructions="a" * 1_001)):
        assert "instructions has 1,001 characters, and the limit is 1,000" in refusal(response, 400)
    assert not new.calls
    assert speak(http, instructions="a" * 1_000, **NEW).status_code == 200


def test_a_refused_option_is_named_on_every_route_before_any_audio(both):
    http, _, new = both
    assert refusal(speak(http, sway=0, duration=2, **NEW), 400).startswith("sway and duration cannot be used")
    assert refusal(cartesia(http, "new", sway=-1), 400).startswith("sway cannot be used")
    with closing(Agent(http.base_url)) as agent:
        [error] = agent.speak(model_id="new", sway=0).messages
    assert error["status_code"] == 400 and "sway cannot be used" in json.dumps(error)
    assert not new.calls
    assert cartesia(http, "new", duration=30).headers["x-ignored-fields"] == "duration"  # Cartesia's own, a limit


def test_each_model_takes_what_applies_to_it_of_a_stored_voices_defaults(both):
    http, f5, new = both
    made = upload(http, "shared", sway=0.5, steps=7, instructions="Whisper.")
    assert made.json()["options"] == {"steps": 7, "sway": 0.5, "instructions": "Whisper."}
    assert "x-ignored-fields" not in speak(http, voice="shared", seed=1).headers
    assert f5.calls[0].options == Options(7, 2.0, 0.5, 1.0, seed=1)
    speak(http, voice="shared", seed=1, instructions=" ", **NEW)
    speak(http, "[voice:shared] Hello.", seed=1, instructions="Shout.", **NEW)
    expected = [Options(7, 0.7, speed=1.0, seed=1, instructions=each) for each in ("Whisper.", "Shout.")]
    assert [call.options for call in new.calls] == expected
    assert "instructions" not in http.put(f"{VOICES}/shared", data={"instructions": " "}).json()["options"]


@pytest.mark.parametrize(("transcript", "cause"), [(None, "together"), ("", "is empty"), (" ", "is empty")])
def test_an_inline_clip_needs_a_transcript_only_for_f5(both, transcript, cause):
    http, f5, new = both
    assert speak(http, **inline(LINDA, transcript), **NEW).status_code == 200
    assert cause in refusal(speak(http, **inline(LINDA, transcript)), 400)
    assert ([call.clip.transcript for call in new.calls], f5.calls) == ([""], [])
    assert "together" in refusal(speak(http, reference_text=WORDS, **NEW), 400)


def test_a_voice_may_lose_and_gain_its_transcript_within_the_released_format(both, _both):
    http, f5, new = both
    voice = upload(http, "bare", transcript="", no_transcript="true")
    assert (voice.json()["transcript"], voice.json()["notes"], voice.headers.get("x-ignored-fields")) == ("", [], None)
    with zipfile.ZipFile(_both[3] / "operator" / f"{voice.json()['id']}.zip") as stored:
        assert json.loads(stored.read("voice.json"))["format"] == 1
    assert speak(http, voice="bare", **NEW).status_code == 200
    for refused in (speak(http, voice="bare"), speak(http, "Hello. [voice:bare] Hello.")):
        assert "The voice 'bare' has no transcript" in refusal(refused, 400)
    assert ([call.clip.transcript for call in new.calls], f5.calls) == ([""], [])

    def changed(**form):
        return http.put(f"{VOICES}/bare", data=form)

    assert changed(speed=1.1).json()["transcript"] == ""
    assert changed(transcript=WORDS, no_transcript="").json()["transcript"] == WORDS
    assert speak(http, voice="bare").status_code == 200
    assert "not both" in refusal(changed(transcript=WORDS, no_transcript="true"), 400)
    assert changed(no_transcript="true").json()["transcript"] == ""


def test_a_long_clip_without_a_transcript_is_cut_with_no_help(both):
    voice = upload(both[0], "long", long_clip(8)[0], "", no_transcript="true").json()
    assert voice["seconds"] < 12 and voice["notes"][0].startswith("The clip was cut at a pause")


@pytest.mark.slow
def test_the_lack_of_whisper_is_only_noted_where_a_model_needs_no_transcript(both, tmp_path, monkeypatch):
    fake_torch(monkeypatch, tmp_path)
    voice = upload(both[0], "unheard", JOHN, "").json()
    assert voice["transcript"] == "" and "'asr' extra" in voice["notes"][0]


def test_the_list_of_models_says_what_each_takes(both):
    listed = both[0].get("/v1/models").json()["data"]
    assert [(each["needs_transcript"], each["ignored_options"], each["refused_options"]) for each in listed] == [
        (True, ["instructions"], []),
        (False, [], ["sway", "duration"]),
    ]


def test_a_whole_reply_that_outgrows_its_plan_is_held_to_the_budget(start, cleanup):
    slow = cleanup.enter_context(closing(ToneTriton(**INSTRUCTED.describe())))
    slow.answer = lambda call: [tone(70)]
    http = start(slow.address, max_buffered_mb=3)
    assert "the limit is 3" in refusal(speak(http, stream=False), 400)
    wait_for(lambda: metric(http, "buffered_bytes") == 0, "the budget to be freed")
    assert len(speak(http).content) == 70 * 48_000
