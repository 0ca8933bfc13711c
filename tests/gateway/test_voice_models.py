"""A stored voice that names its model."""

import json
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import soundfile
from typer.testing import CliRunner

from f5serve.bench.audience import Audience
from f5serve.bench.settings import Gateway, Source, Target
from f5serve.cli.main import app
from f5serve.client.job_protocol import CHUNK_PATH, MODEL_PATH
from f5serve.core.options import Options
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import JOHN, VOICES, WORDS, as_key, inline, metric, refusal, sdk, speak, upload
from tests.support.agent import Agent
from tests.support.gateway import fake_torch
from tests.support.servers import wait_for
from tests.support.texts import INSTRUCTED
from tests.support.tone_triton import ToneTriton


@pytest.fixture
def other():
    with closing(ToneTriton(**INSTRUCTED.describe() | {"sample_rate": 16_000}, fingerprint="b", device="cpu")) as other:
        yield other


@pytest.fixture
def both(start, triton, other):
    return start(triton.address, routes={"Other": other.address})


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_VOICES_DIR", "voices")
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", "chunks")

    def run(*words, status=0):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def spoke(http, text="Hello.", **fields):
    return speak(http, text, **fields).raise_for_status().headers["x-model"]


def test_a_request_gets_the_model_that_it_names_or_else_its_voices_or_else_the_default(both, triton, other):
    id = upload(both, model=" other").json()["id"]
    both.put("/v1/audio/aliases/nova", json={"voice": "mine"})
    for fields in ({"voice": "mine"}, {"voice": {"id": id}, "model": ""}, {"voice": "nova", "model": "tts-1"}):
        assert spoke(both, **fields) == "Other"
    assert spoke(both, "Hello. [voice:john] Hello.", voice="mine") == "Other"
    assert not triton.calls and metric(both, "first_audio_seconds_count", model="Other") == 4
    other.calls.clear()
    for fields in ({"voice": "mine", "model": "f5-tts"}, {"voice": "mine", **inline(JOHN)}, {"voice": "john"}):
        assert spoke(both, **fields) == "f5-tts"
    assert spoke(both, "Hello. [voice:mine] Hello.") == "f5-tts"
    assert not other.calls and speak(both, voice="nobody").status_code == 404


def test_the_sdk_and_both_of_cartesias_routes_follow_the_voice(both, triton, other):
    voice = sdk(both).audio.voices.create(
        name="mine", audio_sample=JOHN, consent="unused", extra_body={"transcript": WORDS, "model": "other"}
    )
    sdk(both).audio.speech.create(model="tts-1", voice={"id": voice.id}, input="Hello.")
    reply = both.post("/tts/bytes", json={"transcript": "Hello.", "voice": "mine", "model_id": "sonic-3"})
    assert reply.headers["x-sample-rate"] == "16000"
    with closing(Agent(both.base_url)) as agent:
        assert agent.speak(voice="mine").ending["type"] == "done"
        assert (len(triton.calls), len(other.calls)) == (0, 3)
        assert agent.speak(id="b").ending["type"] == "done"
        assert "No voice" in agent.speak(id="c", voice="nobody").ending["error"]
    assert (len(triton.calls), len(other.calls)) == (1, 3)


def test_each_key_gets_the_model_of_its_own_voice(start, triton, other):
    http = start(triton.address, routes={"other": other.address}, keys=Keys("ann:anns-secret,bob:bobs-secret"))
    for key, model in {"anns-secret": "other", "bobs-secret": "f5-tts"}.items():
        http.headers.update(as_key(key))
        upload(http, model=model)
        assert spoke(http, voice="mine") == model


def test_a_model_is_kept_changed_removed_or_refused(both):
    def put(**form):
        return both.put(f"{VOICES}/mine", data=form)

    assert "'tts-1' is none of this gateway's: f5-tts, Other" in refusal(upload(both, model="tts-1"), 400)
    assert "model" in refusal(upload(both, model="x" * 5_000), 400)
    created = upload(both, model="OTHER")
    assert created.json()["model"] == "Other" and "x-ignored-fields" not in created.headers
    assert put(model="gone").status_code == 400
    models = [put(**form).json()["model"] for form in ({"speed": 2}, {"model": "f5-tts"}, {"model": ""})]
    assert models == ["Other", "f5-tts", None]
    assert both.get(f"{VOICES}/mine").json()["model"] is None


def test_the_record_has_only_the_fields_of_the_first_release_which_calls_any_other_damage(both, tmp_path):
    def fields(folder):
        with zipfile.ZipFile(next(folder.rglob("*.zip"))) as stored:
            return json.loads(stored.read("voice.json")).keys()

    upload(both, model="other")
    assert fields(tmp_path) == fields(Path(__file__).with_name("stored_format_1"))


def test_a_model_in_the_record_itself_is_read_too(both, tmp_path):
    upload(both)
    with zipfile.ZipFile(path := next(tmp_path.rglob("*.zip"))) as stored:
        record, clip = json.loads(stored.read("voice.json")), stored.read("clip.wav")
    with zipfile.ZipFile(path, "w") as stored:
        stored.writestr("voice.json", json.dumps(record | {"model": "Other"}))
        stored.writestr("clip.wav", clip)
    assert spoke(both, voice="mine") == "Other"


def test_a_name_that_no_route_can_have_is_refused(both, run):
    run("voices", "add", "mine", JOHN, "--transcript", WORDS, "--route", "other")
    for name, cause in {"other=localhost:1": "name alone", "a\nb": "control", "x" * 1_001: "characters"}.items():
        assert cause in run("voices", "add", "new", JOHN, "--transcript", WORDS, "--route", name, status=1)
        assert cause in run("voices", "replace", "mine", "--route", name, status=1)
        assert cause in refusal(upload(both, "new", model=name), 400)
        assert cause in refusal(both.put(f"{VOICES}/mine", data={"model": name}), 400)
    assert "valid Unicode" in run("voices", "replace", "mine", "--route", "\udcff", status=1)
    assert "mine  (other)" in (listed := run("voices", "list")) and "new" not in listed


@pytest.mark.parametrize("is_speaking", [False, True])
def test_a_later_model_id_is_compared_with_the_model_that_speaks(both, is_speaking):
    upload(both, model="other")
    cases = [
        ("mine", None, " OTHER", "Other"),
        ("mine", "sonic-3", "other", "Other"),
        ("mine", None, "sonic-3", "Other"),
        ("mine", None, "f5-tts", "Other"),
        ("mine", "f5-tts", "other", "f5-tts"),
        ("john", "sonic-3", "f5-tts", "f5-tts"),
        ("john", "sonic-3", "other", "f5-tts"),
        ("john", "other", "Other", "Other"),
    ]
    for voice, first, later, speaks in cases:
        with closing(Agent(both.base_url)) as agent:
            agent.send("Hello. ", more=True, flush=is_speaking, voice=voice, model_id=first)
            if is_speaking:
                agent.until(types=("chunk",))
            ending = agent.speak(voice=voice, model_id=later).ending
        if later.strip().lower() in (speaks.lower(), "sonic-3"):
            assert ending["type"] == "done", (voice, first, later)
        else:
            assert f"cannot change within a context, and this one's is {speaks!r}" in ending["error"]


@pytest.mark.parametrize("has_spoken", [False, True])
def test_every_route_names_a_model_that_is_down_but_not_its_address(both, other, has_spoken):
    upload(both, model="other")
    if has_spoken:
        spoke(both, voice="mine")
    other.close()
    replies = [
        speak(both, voice="mine"),
        both.post("/tts/bytes", json={"transcript": "Hello.", "voice": "mine"}),
        both.post(CHUNK_PATH, json={"input": "Hello.", "model": "other", **inline(JOHN)}),
    ]
    wait_for(lambda: not both.get(MODEL_PATH, params={"voice": "mine"}).is_success, "the gateway to notice")
    messages = [refusal(each, 503) for each in (*replies, both.get(MODEL_PATH, params={"voice": "mine"}))]
    with closing(Agent(both.base_url)) as agent:
        messages.append(agent.speak(voice="mine").ending["error"])
    assert set(messages) == {"The model 'Other' is unavailable: Triton is starting, stopping or out of reach"}


def test_no_model_stands_in_for_a_missing_one_unless_it_is_named_or_the_only_one(both, start, triton, run):
    run("voices", "add", "mine", JOHN, "--transcript", WORDS, "--route", "gone")
    assert "'gone' is none of this gateway's" in refusal(speak(both, voice="mine"), 400)
    with closing(Agent(both.base_url)) as agent:
        assert "'gone' is none" in agent.speak(voice="mine").ending["error"]
    assert "'gone' is none" in run("say", "Hello.", "--voice=mine", f"--server={both.base_url}", status=1)
    assert not triton.calls
    assert spoke(both, voice="mine", model="other") == "Other"
    assert spoke(start(triton.address), voice="mine") == "f5-tts"


def test_without_whisper_the_voices_own_model_says_whether_it_needs_a_transcript(both, tmp_path, monkeypatch):
    fake_torch(monkeypatch, tmp_path)
    wait_for(lambda: both.get("/v1/models/other").json()["family"], "the other model")
    assert "has no transcript" in upload(both, transcript="", model="f5-tts").json()["error"]["message"]
    assert upload(both, transcript="", model="other").json()["transcript"] == ""


def test_the_command_line_stores_it_and_say_follows_it(both, triton, other, run, tmp_path, monkeypatch):
    monkeypatch.setenv("F5SERVE_MODEL", "demo")  # as in a container, where it is the server's
    assert "--route" not in run("voices", "add", "plain", JOHN, "--transcript", WORDS)
    assert "give --route" in run("voices", "add", "mine", JOHN, "--transcript", WORDS, "--model", "other")
    assert "(" not in run("voices", "list")
    run("voices", "replace", "mine", "--route", "other")
    assert "mine  (other)" in run("voices", "list")

    (tmp_path / "book.txt").write_text("Hello.")
    say = "say", "--voice=mine", f"--server={both.base_url}", "--output=out.wav"
    for way in (["Hello."], ["--file=book.txt"]):
        run(*say, *way)
        assert soundfile.info("out.wav").samplerate == 16_000
    assert not triton.calls
    run(*say, "Hello.", "--model=f5-tts")
    run("voices", "replace", "mine", "--route", "")
    run(*say, "Hello.")
    assert (len(triton.calls), len(other.calls)) == (2, 2)


def test_a_benchmarks_listeners_follow_it_too(both, triton, other):
    upload(both, model="other")
    gateway, source = Gateway(str(both.base_url), voice="mine"), Source(target_text="Hello.")
    for target, model in (Target(), "Other"), (Target(model_name="f5-tts"), "f5-tts"):
        with closing(Audience(gateway, target, source, Options())) as listeners:
            listeners.warm_up(1)
        assert listeners.report.deployment["model"] == model
    assert (len(triton.calls), len(other.calls)) == (1, 1)
