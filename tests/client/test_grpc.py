import socketserver
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from f5serve.client.balancer import Balancer
from f5serve.client.grpc import GrpcClient
from f5serve.core.errors import BusyError, InputError, NonFiniteError, UnavailableError
from f5serve.core.options import Options
from tests.support.scripted_triton import PATIENCE, CutShort, hang, refuse, scripted_triton, seconds_of_sound


@contextmanager
def connected(*answer, **deployment):
    with scripted_triton(*answer, **deployment) as triton, closing(GrpcClient(triton.address)) as client:
        yield triton, client


def test_the_clips_true_rate_and_a_seed_that_repeats_the_speech_are_sent(clip):
    with connected() as (triton, client):
        speech = client.speak("Hello.", clip, Options(steps=7)).result(PATIENCE)
    (call,) = triton.calls
    assert (call.text, call.clip.rate, call.options) == ("Hello.", 16_000, Options(steps=7, seed=speech.seed))
    assert np.array_equal(speech.samples, seconds_of_sound())


@pytest.mark.parametrize(("deployment", "rate"), [({"sample_rate": 32_000}, 32_000), ({}, 24_000)])
def test_speech_has_the_rate_that_its_reply_states_or_else_f5s(clip, deployment, rate):
    with connected(lambda call: [seconds_of_sound()] * 2, **deployment) as (triton, client):
        whole = client.speak("Hello.", clip, Options()).result(PATIENCE)
        pieces = list(client.stream("Hello.", clip, Options()))
    assert [speech.sample_rate for speech in (whole, *pieces)] == [rate] * 3
    assert [piece.seed for piece in pieces] == [triton.calls[1].options.seed] * 2
    assert np.array_equal(np.concatenate([piece.samples for piece in pieces]), whole.samples)
    assert np.array_equal(whole.samples, seconds_of_sound(2))


def test_a_reply_may_pass_grpcs_default_limit_of_4_mb(clip):
    with connected(lambda call: [seconds_of_sound(60)]) as (_, client):
        assert len(client.speak("Hello.", clip, Options()).result(PATIENCE).samples) == 60 * 24_000


@pytest.mark.parametrize("kind", [InputError, BusyError, NonFiniteError])
def test_an_error_keeps_its_kind_and_message(clip, kind):
    with connected(refuse(kind("the cause"))) as (_, client):
        with pytest.raises(kind, match=r"^the cause$"):
            client.speak("Hello.", clip, Options()).result(PATIENCE)
        with pytest.raises(kind, match=r"^the cause$"):
            list(client.stream("Hello.", clip, Options()))


def test_cancelling_a_future_cancels_the_call(clip):
    with connected(hang) as (triton, client):
        future = client.speak("Hello.", clip, Options())
        triton.wait_for_calls(1)
        assert future.cancel()
        assert triton.calls[0].ended.wait(PATIENCE)


def test_closing_a_stream_cancels_the_call(clip):
    def answer(call):
        yield seconds_of_sound()
        yield from hang(call)

    with connected(answer) as (triton, client):
        with closing(client.stream("Hello.", clip, Options())) as pieces:
            next(pieces)
            assert not triton.calls[0].ended.is_set()
        assert triton.calls[0].ended.wait(PATIENCE / 2)


def test_a_stream_cut_short_is_never_a_clean_end(clip):
    def answer(call):
        yield seconds_of_sound()
        raise CutShort

    with connected(answer) as (_, client):
        pieces = client.stream("Hello.", clip, Options())
        next(pieces)
        with pytest.raises(UnavailableError, match="before its last piece"):
            next(pieces)


def test_closing_the_client_fails_calls_in_flight_and_later_ones(clip):
    with connected(hang) as (triton, client):
        future = client.speak("Hello.", clip, Options())
        triton.wait_for_calls(1)
        client.close()
        assert isinstance(future.exception(PATIENCE), UnavailableError)
        assert isinstance(client.speak("Hello.", clip, Options()).exception(PATIENCE), UnavailableError)
        with pytest.raises(UnavailableError, match="is closed"):
            next(client.stream("Hello.", clip, Options()))


def test_a_stopped_server_is_named(clip):
    with connected() as (triton, client):
        assert client.ready()
        triton.stop()
        assert not client.ready()
        with pytest.raises(UnavailableError, match=f"Triton at {triton.address} is unavailable"):
            client.speak("Hello.", clip, Options()).result(PATIENCE)


@contextmanager
def port_that_answers(reply):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("form", ["{}", "http://{}/v1"])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n", "as the gateway's does"), (b"", "Triton's HTTP")],
)
def test_a_port_that_does_not_speak_grpc_is_named(clip, form, reply, cause):
    message = f"{cause}.*Triton's gRPC port, which is 8001"
    with port_that_answers(reply) as address:
        with closing(GrpcClient(form.format(address))) as client:
            with pytest.raises(UnavailableError, match=message):
                client.speak("Hello.", clip, Options()).result(PATIENCE)
            with pytest.raises(UnavailableError, match=message):
                list(client.stream("Hello.", clip, Options()))
        with closing(Balancer([form.format(address)])) as balancer, pytest.raises(UnavailableError, match=message):
            balancer.describe()


def test_a_gateway_that_nobody_calls_logs_its_wrong_port(caplog, monkeypatch):
    monkeypatch.setattr("f5serve.client.replicas.WATCH_SECONDS", 0.01)
    with port_that_answers(b"") as address, closing(Balancer([address])):
        deadline = time.monotonic() + PATIENCE
        while not caplog.messages and time.monotonic() < deadline:
            time.sleep(0.01)
    assert ["Triton's gRPC port" in message for message in caplog.messages] == [True]
