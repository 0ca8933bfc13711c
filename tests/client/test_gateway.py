"""The gateway's client, through a proxy that is told how to misbehave."""

import asyncio
import json
import socket
import time
from contextlib import closing
from email.utils import formatdate

import numpy as np
import pytest

from f5serve.cli.clips import read_clip
from f5serve.client import gateway
from f5serve.client.address import gateway_url
from f5serve.client.gateway import GatewayClient
from f5serve.core.chunk import Chunk
from f5serve.core.errors import F5ServeError, InputError, NonFiniteError, SetupError, UnavailableError
from f5serve.core.options import Options
from f5serve.gateway.keys import Keys
from tests.support.gateway import running_gateway
from tests.support.proxy import raw_reply, running_proxy, self_signed
from tests.support.servers import PATIENCE, wait_for
from tests.support.tone_triton import ToneTriton

KEY = "s3cr3t"
HELLO = Chunk("Hello there.", Options(seed=1, priority="bulk"))


def refusal(status, code, message="Some cause", *headers):
    return raw_reply(status, json.dumps({"error": {"message": message, "code": code}}), *headers)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    fields = {"keys": Keys(f"ann:{KEY}"), "max_concurrent": 2}
    with (
        closing(ToneTriton()) as triton,
        running_gateway(triton.address, tmp_path_factory.mktemp("v"), **fields) as url,
    ):
        yield triton, url


@pytest.fixture(scope="module")
def clip():
    return read_clip(None, None)


@pytest.fixture
def triton(served):
    served[0].before = lambda call: None
    served[0].calls.clear()
    return served[0]


@pytest.fixture
def proxy(served, triton):
    with running_proxy(served[1]) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with closing(GatewayClient(proxy.url, KEY)) as client:
        yield client


@pytest.fixture
def waits(monkeypatch):
    """The client's, which take no time."""

    async def sleep(seconds):
        waited.append(seconds)
        await asyncio.sleep(0)

    waited = []
    monkeypatch.setattr(gateway, "sleep", sleep)
    return waited


@pytest.mark.parametrize("typed", ["http://a:1/tts", " HTTP://a:1/tts/ ", "http://a:1/tts/v1", "http://a:1/tts/v1/"])
def test_a_url_is_the_same_with_or_without_v1(typed):
    assert gateway_url(typed) == "http://a:1/tts"


@pytest.mark.parametrize("typed", [f"https://me:{KEY}@a", f"http://a/v1?api_key={KEY}", f"http://a:port/#{KEY}"])
def test_a_secret_in_a_url_is_refused_and_not_repeated(typed):
    with pytest.raises(InputError, match="--api-key") as caught:
        gateway_url(typed)
    assert KEY not in str(caught.value)


def test_a_clip_is_sent_once_and_again_if_the_gateway_forgets_it(client, proxy, triton, clip):
    first = client.synthesize(clip, HELLO).result(PATIENCE)
    client.synthesize(clip, HELLO).result(PATIENCE)
    proxy.script.append(refusal(404, "clip_not_found"))
    assert np.array_equal(client.synthesize(clip, HELLO).result(PATIENCE), first) and len(first) > 20_000
    assert [b"reference_audio" in body for _, body in proxy.seen[1:]] == [True, False, False, True]
    assert len(triton.calls) == 3


def test_a_busy_gateway_is_waited_for_as_long_as_it_asks(client, proxy, clip, waits, monkeypatch):
    monkeypatch.setattr(gateway, "PATIENCE", 0)
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    proxy.script += [raw_reply(429, "", f"Retry-After: {wait}") for wait in (7, in_a_minute, "soon", 0, "9" * 400)]
    proxy.script.append(refusal(503, "connection_limit"))
    assert len(client.synthesize(clip, HELLO).result(PATIENCE))
    assert waits == [7, pytest.approx(45, abs=15), 1, 0.2, 300, 1]


def test_a_gateway_that_restarts_is_waited_for(client, proxy, clip, waits):
    proxy.script += [b"", raw_reply(502), refusal(503, "unavailable"), raw_reply(200, "1234", "X-Clip-Id: a")[:-1]]
    assert len(client.synthesize(clip, HELLO).result(PATIENCE)) > 20_000 and len(waits) >= 3


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (b"", UnavailableError, "hung up with no reply"),
        (raw_reply(200, "1234", "X-Clip-Id: a")[:-1], UnavailableError, "lost in the middle of a reply"),
        (raw_reply(200, "<h1>Sign in</h1>"), SetupError, "not as an f5serve gateway"),
        (raw_reply(502, "<html>"), UnavailableError, "answers 502"),
        (raw_reply(413, "<html>"), SetupError, "refuses the request: it answers 413"),
        (refusal(400, "input", f"Bad header: Bearer {KEY}\x1b[2J"), InputError, r"Bearer \*\*\* \[2J"),
        (refusal(500, "non_finite"), NonFiniteError, "Some cause"),
        (refusal(404, None, "There is no route"), SetupError, "Upgrade its f5serve"),
        (raw_reply(307, "", f"Location: /tts/{KEY}?k={KEY}"), SetupError, r"redirects to /tts/\*\*\*, and no"),
    ],
)
def test_a_failure_names_its_cause_and_never_the_key(client, proxy, clip, monkeypatch, reply, kind, cause):
    monkeypatch.setattr(gateway, "PATIENCE", 0)
    proxy.script.append(reply)
    with pytest.raises(kind, match=cause) as caught:
        client.synthesize(clip, HELLO).result(PATIENCE)
    assert KEY not in str(caught.value) and len(proxy.seen) == 2


def test_a_stream_that_is_cut_short_is_not_taken_for_whole(client, proxy, clip):
    proxy.script.append(raw_reply(200, "12345678", "X-Sample-Rate: 24000")[:-1])
    with pytest.raises(UnavailableError, match="lost in the middle"):
        list(client.speak("Hello.", clip, Options(), streaming=True))


def test_a_wrong_address_key_or_model_is_named_at_once(served, proxy, tmp_path, waits):
    with socket.socket() as held, running_proxy(served[1], self_signed(tmp_path)) as secure:
        held.bind(("127.0.0.1", 0))  # and not listening, so nothing else can be there
        for arguments, cause in [
            ([f"http://127.0.0.1:{held.getsockname()[1]}"], "nothing listens there"),
            ([secure.url, KEY], "certificate .* is not trusted: self.signed"),
            ([served[1].replace("http", "https"), KEY], "does not answer in TLS"),
            ([proxy.url.removesuffix("/tts"), KEY], "is not an f5serve gateway"),
            ([proxy.url], "needs an API key"),
            ([proxy.url, "wrong"], "does not accept this API key"),
            ([proxy.url, KEY, "cosy"], "has no model 'cosy'"),
        ]:
            with pytest.raises(F5ServeError, match=cause):
                GatewayClient(*arguments)
    assert not waits and not secure.seen


def test_chunks_keep_within_the_keys_limit_and_closing_cancels_them(served, triton, clip, waits):
    triton.before = lambda call: call.ended.wait(PATIENCE)
    with closing(GatewayClient(served[1], KEY)) as client:
        chunks = [client.synthesize(clip, HELLO) for _ in range(6)]
        triton.wait_for_calls(2)
    wait_for(lambda: all(each.done() for each in chunks), "the chunks to end")
    wait_for(lambda: all(call.ended.is_set() for call in triton.calls), "Triton to hear of it")
    assert all(each.cancelled() for each in chunks) and len(triton.calls) == 2 and not waits
