"""Streams that meet a fault, a hang-up or a slow listener."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from f5serve.audio.encode import Encoder
from f5serve.core import errors
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from tests.gateway.helpers import SEVERAL_CHUNKS, events, metric, post_by_hand, refusal, sentences, speak, streaming
from tests.support.servers import wait_for
from tests.support.simulation import OPTIONS, PACE
from tests.support.tone_triton import chunk_index, length


def failing(error, when=lambda call: True):
    def action(call):
        if when(call):
            raise error

    return action


@pytest.mark.slow
@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"])
def test_audio_arrives_while_the_rest_is_being_made(http, triton, format):
    heard = threading.Event()
    triton.before = lambda call: chunk_index(call) and heard.wait(60)
    with streaming(http, SEVERAL_CHUNKS, response_format=format) as response:
        pieces = response.iter_bytes()
        assert len(next(pieces)) > 500
        assert not any(call.ended.is_set() for call in triton.calls[1:])
        heard.set()
        assert b"".join(pieces)


def test_a_long_text_starts_like_a_short_one_and_later_chunks_are_due_before_playback_needs_them(http, triton):
    opening = "Thanks for calling us. We are open today from nine in the morning until six in the evening."
    speak(http, opening)
    short = triton.calls[0]
    triton.calls.clear()
    speak(http, f"{opening} {sentences(20)}")
    calls = sorted(triton.calls, key=chunk_index)
    assert calls[0].text == short.text
    assert length(short) < 3
    for index, call in enumerate(calls[1:], 1):
        assert 0 <= call.parameters["due_in_ms"] / 1000 <= 1.3 * sum(map(length, calls[:index]))


@pytest.mark.parametrize(
    ("format", "rate", "held_ms"), [("pcm", 24_000, 0), ("mp3", 24_000, 100), ("mp3", 8_000, 380), ("mulaw", 8_000, 80)]
)
def test_a_chunk_is_due_when_its_listener_runs_out_though_the_encoder_holds_more(http, triton, format, rate, held_ms):
    speak(http, SEVERAL_CHUNKS, response_format=format, sample_rate=rate)
    first, second, *_ = sorted(triton.calls, key=chunk_index)
    planned = next(plan_chunks(SEVERAL_CHUNKS, PACE, OPTIONS, F5_TTS, streaming=True))
    assert (first.text, first.parameters.get("held_back_ms", 0)) == (planned.text, held_ms)
    assert second.parameters["due_in_ms"] <= round(1000 * planned.total_seconds) - held_ms


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (errors.InputError("No such characters"), 400),
        (errors.BusyError("The queue is full"), 429),
        (errors.OutOfMemoryError("Out of memory"), 503),
        (errors.NonFiniteError("The audio is not finite"), 500),
    ],
)
def test_a_failure_before_any_audio_has_its_own_status(http, triton, error, status):
    triton.before = failing(error)
    response = speak(http, response_format="wav")
    assert refusal(response, status) == str(error)
    assert response.json()["error"]["code"] == error.cause
    assert ("retry-after" in response.headers) == (status in (429, 503))


def test_a_chunk_that_fails_once_is_retried_unnoticed(http, triton):
    clean = speak(http, SEVERAL_CHUNKS, stream_format="sse", seed=1).content
    indices = [*map(chunk_index, triton.calls)]
    triton.calls.clear()

    def is_first_try(call):
        return chunk_index(call) == 1 and sum(chunk_index(each) == 1 for each in triton.calls) == 1

    triton.before = failing(errors.SynthesisError("A passing fault"), is_first_try)
    assert speak(http, SEVERAL_CHUNKS, stream_format="sse", seed=1).content == clean
    assert sorted(map(chunk_index, triton.calls)) == sorted([*indices, 1])


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_stream_cut_short_never_ends_cleanly(http, triton, stream_format):
    triton.before = failing(errors.SynthesisError("A lasting fault"), lambda call: chunk_index(call) == 1)
    body = bytearray()
    with (
        pytest.raises(httpx2.RemoteProtocolError),
        streaming(http, SEVERAL_CHUNKS, stream_format=stream_format) as reply,
    ):
        for piece in reply.iter_bytes():
            body += piece
    if stream_format == "sse":
        *deltas, last = events(body)
        assert (last["type"], last["error"]["message"]) == ("error", "A lasting fault")
        body = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert len(body) / 48_000 == pytest.approx(length(triton.calls[0]), abs=0.2)


def test_a_buffered_response_that_fails_late_is_an_error(http, triton):
    triton.before = failing(errors.SynthesisError("A lasting fault"), lambda call: chunk_index(call) == 1)
    assert refusal(speak(http, sentences(10), stream=False), 500) == "A lasting fault"


def test_an_unexpected_fault_is_logged_and_not_shown(http, monkeypatch, caplog):
    monkeypatch.setattr(Encoder, "write", lambda *_, **__: 1 / 0)
    assert "division" not in refusal(speak(http), 500)
    assert "ZeroDivisionError" in caplog.text


def test_a_busy_encoder_does_not_block_the_event_loop(http, monkeypatch):
    encoding, answered = threading.Event(), threading.Event()

    def write(*_, **__):
        encoding.set()
        assert answered.wait(60)
        return b"audio"

    monkeypatch.setattr(Encoder, "write", write)
    with ThreadPoolExecutor() as threads:
        speech = threads.submit(speak, http)
        assert encoding.wait(60) and http.get("/health").is_success
        answered.set()
    assert speech.result().is_success


def test_a_hang_up_cancels_the_calls_in_flight_and_sends_no_more(http, triton):
    triton.before = lambda call: chunk_index(call) and call.ended.wait()
    before = metric(http, "speech_failures_total", cause="hung_up")
    with streaming(http, sentences(150)) as response:
        pieces = response.iter_bytes()
        next(pieces)
        wait_for(lambda: len(triton.calls) == 3, "two more calls")
    wait_for(lambda: all(call.ended.is_set() for call in triton.calls), "the cancellations")
    wait_for(lambda: metric(http, "open_streams") == 0, "the stream to close")
    assert len(triton.calls) == 3
    assert metric(http, "speech_failures_total", cause="hung_up") == before + 1


@pytest.mark.parametrize("stream", [True, False])
def test_a_hang_up_before_any_audio_cancels_too(http, triton, stream):
    triton.before = lambda call: call.ended.wait()
    with post_by_hand(http, f'{{"input": "Hello.", "stream": {str(stream).lower()}}}'):
        wait_for(lambda: triton.calls, "the call")
    assert triton.calls[0].ended.wait(60)


@pytest.mark.slow
def test_a_listener_who_stops_reading_holds_back_only_their_own_work(http, triton):
    def own_calls():
        return sum(call.options.steps == 3 for call in triton.calls)

    def has_stalled():
        before = own_calls()
        assert all(speak(http).status_code == 200 for _ in range(10))
        return own_calls() == before > 0

    with post_by_hand(http, f'{{"input": "{sentences(2_000)}", "response_format": "pcm", "steps": 3}}') as listener:
        wait_for(has_stalled, "the stream to stall")
        stalled = own_calls()
        assert stalled < 50  # of about 700, and what the kernel's buffers hold is among them
        while own_calls() < stalled + 5:
            assert listener.recv(1 << 20)
    wait_for(lambda: metric(http, "open_streams") == 0, "the stream to close")
