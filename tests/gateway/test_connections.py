"""Connections that do nothing, or too little, and too many of them."""

import json
import socket
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPResponse

import pytest
from websockets.exceptions import ConnectionClosed

from f5serve.gateway import body, connections
from f5serve.gateway.cartesia import context
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import VOICES, by_hand, connect, metric, post_by_hand, sentences, speak
from tests.support.agent import Agent
from tests.support.gateway import gateway_process
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

HEALTH = "GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.3)
    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0.3)
    monkeypatch.setattr(body, "SILENCE_SECONDS", 0.3)


def answer(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def until_closed(connection, drip=b""):
    """Fails by the test's own time limit if the gateway never closes it."""
    connection.settimeout(0.05)
    with connection, suppress(ConnectionError):
        while True:
            connection.send(drip)
            with suppress(TimeoutError):
                if not connection.recv(1 << 20):
                    break
    return True


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("sent", "drip"),
    [
        ("", b""),
        ("POST /v1/audio/speech HTTP/1.1\r\nHo", b""),
        ("GET /health HTTP/1.1\r\nX-Slow: ", b"a"),
        (HEALTH, b""),
        (HEALTH + "GET /hea", b"l"),
        ("GET /health HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\na\r\n"),
    ],
    ids=["nothing", "half a header", "an endless header", "no second request", "an endless second", "an endless body"],
)
def test_a_connection_that_brings_no_request_is_closed(impatient, http, sent, drip):
    assert until_closed(by_hand(http, sent), drip)


def test_a_body_that_stops_or_crawls_is_refused(impatient, http):
    form = f"POST {VOICES} HTTP/1.1\r\nHost: x\r\nContent-Type: multipart/form-data; boundary=x\r\nContent-Length: 99"
    for connection in (post_by_hand(http, '{"input": "Hel', length=99), by_hand(http, f"{form}\r\n\r\n--x\r\n")):
        status, text = answer(connection)
        assert (status, json.loads(text)["error"]["code"]) == (408, "timeout")
        assert until_closed(connection)
    before = metric(http, "requests_total", status="408")
    until_closed(post_by_hand(http, "{", length=1_000_000), b" ")
    wait_for(lambda: metric(http, "requests_total", status="408") == before + 1, "the refusal")


@pytest.mark.parametrize("count", [1, 40], ids=["all in the kernel's hands", "still being made"])
def test_a_listener_may_pause_for_longer_than_an_idle_connection_lasts(impatient, http, count):
    request = {"input": sentences(count), "response_format": "pcm", "seed": 1}
    with post_by_hand(http, json.dumps(request)) as listener:
        for _ in range(2):
            until_closed(by_hand(http))
        assert answer(listener) == (200, speak(http, **request).content)


def test_a_slow_reply_is_not_taken_for_an_idle_connection(impatient, http, triton):
    triton.before = lambda call: time.sleep(0.8)
    assert speak(http).status_code == 200


def test_a_listener_who_never_reads_is_dropped(impatient, monkeypatch, http):
    monkeypatch.setattr(connections, "PAUSE_SECONDS", 0.3)
    before = metric(http, "speech_failures_total", cause="hung_up")
    with post_by_hand(http, json.dumps({"input": sentences(2_000), "response_format": "pcm"})):
        wait_for(lambda: metric(http, "speech_failures_total", cause="hung_up") > before, "the stream to be dropped")


def test_a_socket_outlasts_an_idle_connection_but_is_dropped_if_it_never_reads(impatient, monkeypatch, http):
    monkeypatch.setattr(connections, "PAUSE_SECONDS", 0.3)
    monkeypatch.setattr(context, "AHEAD_SECONDS", 1e6)
    before = metric(http, "speech_failures_total", cause="hung_up")
    with closing(Agent(http.base_url, max_queue=1)) as agent:
        assert until_closed(by_hand(http))
        assert agent.speak().ending["type"] == "done"
        agent.send(sentences(2_000), output_format={"encoding": "pcm_f32le"})
        wait_for(lambda: metric(http, "speech_failures_total", cause="hung_up") > before, "the socket to be dropped")


def test_sockets_count_as_connections_and_only_an_idle_one_gives_way(start, triton, cleanup):
    http = start(triton.address, max_connections=2)
    for _ in range(3):
        with closing(Agent(http.base_url)) as agent:
            assert agent.speak().audio
    busy, idle = (cleanup.enter_context(closing(Agent(http.base_url))) for _ in range(2))
    busy.send("Still", more=True)
    assert busy.speak(id="other").audio and idle.speak().audio
    assert http.get("/health").is_success
    with pytest.raises(ConnectionClosed):
        idle.speak()
    assert busy.speak(" here.").audio


def test_at_the_limit_the_idle_give_way_and_the_served_do_not(start, triton, cleanup):
    http, release = start(triton.address, max_connections=3), threading.Event()
    cleanup.callback(release.set)
    triton.before = lambda call: release.wait(60)
    idle = [by_hand(http), by_hand(http, "GET /he"), post_by_hand(http, "{", length=99)]
    served = []
    for count in (1, 2, 3):
        served.append(cleanup.enter_context(post_by_hand(http, '{"input": "Wait.", "response_format": "pcm"}')))
        triton.wait_for_calls(count)
    assert all(map(until_closed, idle))
    with by_hand(http, HEALTH) as extra:
        status, text = answer(extra)
    assert (status, json.loads(text)["error"]["message"]) == (503, "The gateway has reached its limit of 3 connections")
    release.set()
    assert [answer(each)[0] for each in served] == [200] * 3
    assert http.get("/health").is_success


@pytest.mark.parametrize(
    "asked", ["GET /web/clone.js", "GET /v1/models", "GET /docs/static/swagger-ui-bundle.js"], ids=str
)
@pytest.mark.parametrize("key", ["wrong", "ann"])
def test_answers_that_are_never_read_take_no_place_from_another_key(start, triton, cleanup, asked, key):
    http = start(triton.address, max_connections=6, keys=Keys("ann:ann,bob:bob"))
    request = {"input": sentences(40), "response_format": "pcm", "seed": 1}
    listener = cleanup.enter_context(post_by_hand(http, json.dumps(request), key="bob"))
    listener.recv(1, socket.MSG_PEEK)
    for _ in range(12):
        hoarder = cleanup.enter_context(socket.socket())
        hoarder.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        hoarder.connect((http.base_url.host, http.base_url.port))
        hoarder.sendall(f"{asked} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n\r\n".encode() * 10)
        assert hoarder.recv(12, socket.MSG_PEEK) != b"HTTP/1.1 503"
    http.headers["Authorization"] = "Bearer bob"
    assert answer(listener) == (200, speak(http, **request).content)


def test_strangers_cannot_use_up_the_files_and_a_low_limit_is_raised_or_reported(triton, tmp_path, cleanup):
    limited = ("prlimit", "--nofile=100:400")
    with (
        gateway_process(triton.address, tmp_path, "--api-keys", "secret", before=limited) as gateway,
        connect(gateway.url) as http,
    ):
        assert "limit of 400 open files has room for 144 connections, not 4096" in gateway.log.read_text()
        for _ in range(450):
            cleanup.enter_context(by_hand(http))
        http.headers["Authorization"] = "Bearer secret"
        assert speak(http, response_format="mp3").status_code == 200
        assert "Too many open files" not in gateway.log.read_text()
