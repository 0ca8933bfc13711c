"""What an operator sees: the log, traces and usage, from the real command."""

import json
import os
import re
import signal
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from f5serve.core.errors import SynthesisError
from tests.gateway.helpers import SEVERAL_CHUNKS, SPEECH, VOICES, as_key, connect, pcm, speak, upload
from tests.support.agent import Agent
from tests.support.collector import collector
from tests.support.gateway import gateway_process
from tests.support.servers import wait_for
from tests.support.tone_triton import ToneTriton, chunk_index

pytestmark = pytest.mark.slow

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
KEYS = 'operator:root-secret,ann "A" é:ann-secret,bob:bob-secret,lone-secret'
ANN = 'ann "A" é'


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    flags = "--log-format", "json", "--api-keys", KEYS, "--metrics-key", "scraper-secret\n"
    with closing(ToneTriton()) as triton, collector() as traces:
        variables = os.environ | traces.variables()
        with gateway_process(triton.address, tmp_path_factory.mktemp("run"), *flags, env=variables) as gateway:
            yield SimpleNamespace(triton=triton, traces=traces, url=gateway.url, log=gateway.log)


@pytest.fixture
def served(_running):
    _running.triton.calls.clear()
    _running.triton.before = lambda call: None
    with connect(_running.url) as _running.http:
        _running.http.headers.update(as_key("ann-secret"))
        yield _running


def line_of(served, response):
    def find():
        lines = map(json.loads, served.log.read_text().split("\n")[:-1])
        return [each for each in lines if "route" in each and each["request_id"] == response.headers["x-request-id"]]

    return wait_for(find, "the line")[0]


def usage(http, key):
    families = text_string_to_metric_families(http.get("/metrics", headers=as_key(key)).text)
    samples = [sample for family in families if "_usage_" in family.name for sample in family.samples]
    return {(each.labels["key"], each.name.split("_usage_")[1]): each.value for each in samples}


def test_a_line_says_who_asked_for_what_and_how_it_went(served):
    response = speak(served.http, SEVERAL_CHUNKS)
    line = line_of(served, response)
    assert datetime.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%f%z").utcoffset().seconds == 0
    expected = {"level": "info", "key": ANN, "model": "f5-tts", "route": SPEECH, "status": 200}
    assert line.items() >= (expected | {"characters": len(SEVERAL_CHUNKS)}).items()
    assert 0 < line["first_audio_ms"] <= line["ms"] + 1
    assert line["audio_seconds"] == pytest.approx(len(pcm(response.content)) / 24_000, abs=0.01)
    assert line_of(served, speak(served.http, voice="nobody")).items() >= {"cause": "voice_not_found"}.items()
    stranger = line_of(served, served.http.get(VOICES, headers=as_key("wrong")))
    assert (stranger["status"], stranger["cause"], stranger.get("key")) == (401, "invalid_api_key", None)


@pytest.mark.parametrize(
    ("given", "kept"), [("call-7:turn_2", True), ("", False), ("a b", False), ('a"', False), ("a" * 129, False)]
)
def test_a_callers_id_is_kept_if_it_is_well_formed_and_reaches_triton(served, given, kept):
    served.http.headers["X-Request-Id"] = given
    response = speak(served.http)
    id = line_of(served, response)["request_id"]
    assert id == given if kept else re.fullmatch("req_[0-9a-f]{32}", id)
    assert served.triton.calls[0].parameters["request_id"] == id


def test_a_trace_continues_through_each_chunk(served):
    served.http.headers["traceparent"] = f"00-{TRACE}-{PARENT}-01"
    assert line_of(served, speak(served.http, SEVERAL_CHUNKS))["trace_id"] == TRACE
    [request] = wait_for(lambda: [each for each in served.traces.spans if each.parent == PARENT], "the span")
    assert (request.service, request.name, request.trace) == ("f5serve-gateway", f"POST {SPEECH}", TRACE)
    assert request.attributes.items() >= {"http.response.status_code": 200, "f5serve.key": ANN}.items()
    children, calls = served.traces.children(request), sorted(served.triton.calls, key=chunk_index)
    assert sorted(each.name for each in children) == ["chunk"] * len(calls) + ["encode"] * len(calls) + ["plan"]
    assert all(0 < each.seconds < request.seconds for each in children)
    chunks = [each for each in children if each.name == "chunk"]
    assert [call.parameters["traceparent"] for call in calls] == [f"00-{TRACE}-{each.id}-01" for each in chunks]


def test_a_fault_shows_in_the_log_and_the_trace(served):
    def fail(call):
        raise SynthesisError("A lasting fault")

    served.triton.before = fail
    line = line_of(served, speak(served.http))
    assert (line["level"], line["status"], line["cause"]) == ("warning", 500, "internal")

    def failed():
        return sorted(each.name for each in served.traces.spans if each.trace == line["trace_id"] and each.failed)

    wait_for(lambda: failed() == [f"POST {SPEECH}", "chunk"], "the failed spans")


def test_each_context_has_a_line_and_a_span_and_counts_as_usage_and_no_key_is_logged(served):
    before = usage(served.http, "bob-secret")
    with closing(Agent(served.url, "?api_key=bob-secret")) as agent:
        agent.send("Thanks for calling us today, and ", "turn-1", more=True)
        audio = agent.until("turn-1", ["chunk"]).audio + agent.speak("goodbye.", "turn-1").audio
        agent.speak(id="turn-2", voice="nobody")
    spoken, refused = (line_of(served, SimpleNamespace(headers={"x-request-id": f"turn-{n}"})) for n in (1, 2))
    usual = {"method": "CONTEXT", "route": "/tts/websocket", "key": "bob"}
    assert spoken.items() >= (usual | {"status": 200, "characters": 41}).items()
    assert refused.items() >= (usual | {"status": 404, "cause": "voice_not_found"}).items()
    assert line_of(served, agent.socket.response)["status"] == 101
    added = {name: value - before[key, name] for (key, name), value in usage(served.http, "bob-secret").items()}
    assert added == {
        "requests_total": 1,
        "characters_total": 41,
        "audio_seconds_total": pytest.approx(len(audio) / 16_000, abs=0.01),
    }
    wait_for(lambda: any(each.trace == spoken["trace_id"] for each in served.traces.spans), "a span")
    assert "secret" not in served.log.read_text()


def test_usage_is_counted_by_key_and_each_key_sees_only_its_own(served):
    http, before = served.http, usage(served.http, "root-secret")
    for key, text in (("bob-secret", "Größe."), ("bob-secret", "Two more."), ("lone-secret", "Mine.")):
        http.headers.update(as_key(key))
        line_of(served, speak(http, text, duration=1.5, stream=text == "Mine."))
        speak(http, text, steps=0)
    everything = usage(http, "root-secret")
    added = {name: count - before[name] for name, count in everything.items() if count != before[name]}
    names = "requests_total", "characters_total", "audio_seconds_total"
    expected = {"bob": (2, 15, 3.0), "unnamed:1": (1, 5, 1.5)}
    assert added == {
        (key, name): pytest.approx(count, abs=0.05)
        for key, counts in expected.items()
        for name, count in zip(names, counts, strict=True)
    }
    assert usage(http, "scraper-secret") == everything
    assert usage(http, "bob-secret") == {name: count for name, count in everything.items() if name[0] == "bob"}
    assert "bob" not in http.get("/metrics").text
    assert http.get(VOICES, headers=as_key("scraper-secret")).status_code == 401


def test_nothing_that_an_operator_sees_holds_text_a_voice_or_a_secret(served):
    http = served.http
    http.headers["baggage"] = "user=Zanzibar"
    upload(http, "Zanzibar")
    speak(http, "Zanzibar is far.", voice="Zanzibar", model="Zanzibar", Zanzibar=1)
    http.request("ZANZIBAR", f"{VOICES}/Zanzibar")
    last = line_of(served, http.get(f"{VOICES}/Zanzibar?q=Zanzibar"))
    wait_for(lambda: any(each.trace == last["trace_id"] for each in served.traces.spans), "the last span")
    metrics = http.get("/metrics", headers=as_key("root-secret")).text
    seen = served.log.read_text() + metrics + served.traces.raw.decode(errors="replace")
    assert not re.search("zanzibar|-secret", seen, re.I)


def test_the_text_log_and_traces_over_grpc_that_are_sent_at_a_stop(triton, tmp_path):
    with collector() as traces:
        variables = os.environ | traces.variables("grpc") | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
        variables |= {"OTEL_SERVICE_NAME": "speech", "F5SERVE_LOG_LEVEL": "DEBUG", "F5SERVE_API_KEYS": KEYS}
        with gateway_process(triton.address, tmp_path, env=variables) as gateway, connect(gateway.url) as http:
            http.headers.update(as_key("ann-secret") | {"X-Request-Id": "key=bob"})
            speak(http, duration=1.5)
            http.get("/health")
            gateway.process.send_signal(signal.SIGTERM)
            assert gateway.process.wait(60) == 0
        assert {each.service for each in traces.spans} == {"speech"}
    spoken, polled = (line.split(" ", 1)[1] for line in gateway.log.read_text().splitlines()[1:])
    assert re.fullmatch(
        rf'INFO POST {SPEECH} 200 \d+ ms request_id=key=bob key="ann \\"A\\" é" model=f5-tts characters=12 '
        r"first_audio_ms=[\d.]+ audio_seconds=1\.\d+ trace_id=\w{32}",
        spoken,
    )
    assert polled.startswith("DEBUG GET /health 200")
