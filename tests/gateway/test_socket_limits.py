"""Who may open a socket, what a bad message does to it, and how it ends."""

import json
import logging
import signal
from contextlib import closing

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from f5serve.gateway.cartesia import session, transcript
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import SPEECH, as_key, connect, refusal, sentences, upload
from tests.support.agent import TELEPHONE, Agent, message
from tests.support.gateway import running_gateway
from tests.support.scripted_triton import PATIENCE
from tests.support.servers import start_server, wait_for
from tests.support.tone_triton import ToneTriton


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    fields = {"keys": Keys("ann:ann-secret, bob:bob-secret"), "max_concurrent": 2}
    with (
        closing(ToneTriton()) as triton,
        running_gateway(triton.address, tmp_path_factory.mktemp("v"), **fields) as url,
    ):
        yield url


@pytest.fixture
def join(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(closing(Agent(*arguments, **options)))


def refused(*arguments, **options):
    with pytest.raises(InvalidStatus) as caught:
        Agent(*arguments, **options)
    return caught.value.response.status_code, json.loads(caught.value.response.body)["error"]["message"]


def closed(agent):
    with pytest.raises(ConnectionClosed) as caught:
        agent.until("no such context")
    return caught.value.rcvd.code, caught.value.rcvd.reason


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("?cartesia_version=2025-04-16", {"X-API-Key": "KEY"}),
        ("", {"Authorization": "Bearer KEY"}),
        ("", {"Authorization": "Bearer a-proxys-own", "X-API-Key": "KEY"}),
        ("?api_key=KEY", {}),
        ("?access_token=KEY", {}),
    ],
)
def test_the_key_is_checked_before_the_socket_opens_and_is_not_logged(keyed, join, query, headers, caplog):
    def given(key):
        return {
            "query": query.replace("KEY", key),
            "additional_headers": {name: value.replace("KEY", key) for name, value in headers.items()},
            "logger": logging.Logger("the client's"),
        }

    caplog.set_level(logging.DEBUG)
    assert refused(keyed, **given("wrong-secret")) == (401, "The API key is not valid")
    assert join(keyed, **given("ann-secret")).speak().audio
    assert caplog.text and "secret" not in caplog.text


def test_no_key_opens_no_socket_and_a_query_opens_no_other_route(keyed):
    status, cause = refused(keyed)
    assert status == 401 and "X-API-Key" in cause
    with connect(keyed) as http:
        assert http.get("/v1/models?api_key=ann-secret").status_code == 401
        assert http.post("/tts/bytes", json={"transcript": "Hi."}).status_code == 401


def test_a_socket_reaches_only_its_own_keys_voices(keyed, join):
    with connect(keyed) as http:
        http.headers.update(as_key("ann-secret"))
        assert upload(http, "private").is_success
    assert join(keyed, "?api_key=ann-secret").speak(voice="private").audio
    assert join(keyed, "?api_key=bob-secret").speak(voice="private").ending["status_code"] == 404


def test_without_keys_only_the_gateways_own_pages_and_listed_sites_may_connect(start, triton, join):
    url = start(triton.address, origins=("https://app.example.com",)).base_url
    for origin in ("https://other.example.com", "null", f"http://{url.host}:1"):
        assert refused(url, origin=origin) == (403, "Pages of other sites may call only if --allow-origin lists them")
    for origin in ("https://app.example.com", f"http://{url.host}:{url.port}", None):
        assert join(url, origin=origin).speak().audio


def test_a_wrong_path_and_plain_http_are_explained(http):
    status, cause = refused(f"{http.base_url}/v1")
    assert status == 404 and cause.endswith("It is at /tts/websocket")
    assert "Upgrade" in refusal(http.get("/tts/websocket"), 426)


def test_a_keys_limit_counts_contexts_on_all_its_sockets_and_its_requests(keyed, join):
    one, other, bob = (join(keyed, f"?api_key={name}-secret") for name in ("ann", "ann", "bob"))
    for agent in (one, other):
        agent.send("Still", "open", more=True, max_buffer_delay_ms=0)
        agent.until("open", ["chunk"])
    assert "limit of 2 concurrent" in one.speak().ending["error"]
    with connect(keyed) as http:
        for route, body in [(SPEECH, {"input": "Hi."}), ("/tts/bytes", {"transcript": "Hi."})]:
            assert http.post(route, json=body, headers={"X-API-Key": "ann-secret"}).status_code == 429
    assert bob.speak().audio
    one.cancel("open")
    assert all(one.speak().ending["type"] == "done" for _ in range(3))


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (message(5), 400, "transcript: Input should be a valid string"),
        (message("Hi.")[:-1], 400, "Invalid JSON"),
        (message("Hi \ud83d"), 400, "Invalid JSON"),
        (message("Hi.", output_format={**TELEPHONE, "sample_rate": 7}), 400, "must be one of 8000, 11025"),
        (message("Hi.", output_format={**TELEPHONE, "encoding": "opus"}), 400, "output_format.encoding: Input should"),
        (message("Hi.", output_format={**TELEPHONE, "container": "mp3"}), 400, "must be raw"),
        (message("Hi.", voice={"mode": "embedding", "embedding": [0.1]}), 400, "voice must be"),
        (message("Hi.", max_buffer_delay_ms=5_001), 400, "5000"),
        (message("Hi.", generation_config={"speed": 9}), 400, "speed must be a number from 0.25 to 4"),
        (message("Hi.", generation_config={"volume": 0}), 400, "generation_config.volume"),
        (message("Hi.", language="Klingon!"), 400, "language must be"),
        (message("Hi. [pause:99s]"), 400, "limit is 10 s"),
        (message("Hi. [voice:nobody] Hi."), 404, "nobody"),
        (message("a " * 140_000), 413, "limit of 256 kB"),
        (message("a " * 100_001), 413, "limit is 200,000"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_message_fails_its_own_context_with_the_cause(http, join, sent, status, cause):
    agent = join(http.base_url)
    agent.send("Still", "other", more=True)
    agent.socket.send(sent)
    error = agent.until().ending
    assert (error["type"], error["status_code"]) == ("error", status) and cause in error["error"]
    assert [word for word, *_ in agent.speak(" here.", "other").words] == ["Still", "here. "]
    assert agent.speak().ending["type"] == "done"


@pytest.mark.parametrize(
    "sent",
    ["", "[]", "hello", b"\xff\x00", '{"context_id": 5}', '{"cancel": true}', message(id="x" * 201)],
    ids=lambda sent: ascii(sent)[:20],
)
def test_a_message_of_no_context_gets_an_error_of_none(http, join, sent):
    agent = join(http.base_url)
    agent.socket.send(sent)
    assert agent.until(None).ending["status_code"] == 400
    assert agent.speak().ending["type"] == "done"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (message("b", more=True, voice="ljspeech"), "voice cannot change"),
        (message("b", more=True, output_format={"sample_rate": 16_000}), "output_format cannot change"),
        (message(["b"], more=True), "transcript"),
        (message("b", more=True, max_buffer_delay_ms=6_000), "5000"),
        (message("b", more=True, voice={"mode": "embedding"}), "voice must be"),
        (message("b", more=True, voice="nobody"), "nobody"),
        (message("[pause:11s] b ", more=True, flush=True), "limit is 10 s"),
    ],
    ids=lambda value: value[:12],
)
def test_the_rest_of_a_failed_context_is_not_spoken_and_its_end_is_answered(http, triton, join, bad, cause):
    agent = join(http.base_url)
    if "cannot change" in cause:
        agent.send("", more=True)
    agent.socket.send(bad)
    error = agent.until().ending
    agent.send_tokens("The rest of the reply. And more of it.")
    assert cause in error["error"] and agent.speak("").messages == [error] and not triton.calls
    assert agent.speak().audio


def test_a_later_message_may_state_the_defaults(http, join):
    agent = join(http.base_url)
    agent.send("Still", more=True, voice=None, model_id=None)
    assert agent.speak(" here.", model_id="f5-tts").ending["type"] == "done"


def test_text_after_the_end_fails_a_context_but_a_second_end_does_not(http, triton, join):
    agent, triton.before = join(http.base_url), lambda call: call.ended.wait(PATIENCE)
    agent.send("Hello there.")
    agent.send("")
    triton.wait_for_calls(1)
    assert "had ended the context" in agent.speak("More.").ending["error"]
    assert triton.calls[0].ended.wait(PATIENCE / 2)


def test_a_socket_holds_only_so_many_contexts_and_so_much_text(http, join):
    agent = join(http.base_url)
    for number in range(session.MAX_CONTEXTS):
        agent.send("", str(number), more=True)
    assert "limit of 32 open contexts" in agent.speak().ending["error"]
    agent.send(" " * 150_000, "0", more=True)
    assert "would hold 210,000 characters" in agent.speak(" " * 60_000, "1").ending["error"]
    assert agent.speak().audio


def test_a_frame_past_1_mb_closes_the_socket(http, join):
    agent = join(http.base_url)
    with pytest.raises(ConnectionClosed) as caught:
        agent.speak("a" * 2**20)
    assert caught.value.rcvd is None or caught.value.rcvd.code == 1009  # a reset may overtake the close


def test_an_idle_context_speaks_its_text_and_fails_and_then_the_idle_socket_closes(http, join, monkeypatch):
    agent = join(http.base_url)
    monkeypatch.setattr(transcript, "IDLE_SECONDS", 0.1)
    agent.send("Still [here", more=True, max_buffer_delay_ms=200)
    reply = agent.until()
    assert len(reply.words) == 2 and reply.ending["status_code"] == 408
    monkeypatch.setattr(session, "IDLE_SECONDS", 0.1)
    assert closed(join(http.base_url)) == (1000, "The socket was idle for 0.1 s, which is the limit")


@pytest.mark.slow
def test_a_context_that_outlasts_the_grace_is_told_so(micro_model, join):
    with start_server(micro_model, "--grace=0.5", gateway=True) as server:
        agent = join(server.gateway)
        agent.send("Still", more=True, max_buffer_delay_ms=0, steps=1)
        agent.until(types=["timestamps"])
        server.process.send_signal(signal.SIGTERM)
        ending = agent.until().ending
        assert ending["status_code"] == 503 and "stopped before" in ending["error"] and closed(agent)[0] == 1012
        assert server.process.wait(PATIENCE) == 0 and "Traceback" not in server.log()


@pytest.mark.slow
def test_on_sigterm_open_contexts_finish_and_new_ones_are_refused(micro_model, join):
    with start_server(micro_model, f"--grace={PATIENCE}", gateway=True) as server:
        agent, idle = join(server.gateway), join(server.gateway)
        agent.send("Not yet", "unspoken", more=True, max_buffer_delay_ms=5_000, steps=1)
        agent.send(sentences(20), "long", steps=1)
        agent.until("long", ["chunk"])
        server.process.send_signal(signal.SIGTERM)
        assert closed(idle) == (1012, "The gateway is stopping")
        assert agent.speak(id="new").ending["status_code"] == 503
        late, long = agent.speak(" spoken.", "unspoken"), agent.until("long")
        assert (late.ending["type"], long.ending["type"]) == ("done", "done") and len(late.words) == 3
        assert len(long.words) == len(sentences(20).split())
        assert closed(agent)[0] == 1012
        wait_for(lambda: server.process.poll() is not None, "the server to end")
        assert server.process.returncode == 0 and "Traceback" not in server.log()
