"""The samples in examples/, with the stock Cartesia plugins of Pipecat and LiveKit, against a real gateway."""

import threading
import time
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from f5serve.client import protocol
from f5serve.gateway.cartesia import sender
from f5serve.gateway.cast import Cast
from f5serve.gateway.keys import Keys
from tests.agents.listening import RATE, Recogniser, spoken, words_begun, words_transcribed
from tests.support.gateway import running_gateway
from tests.support.servers import start_server
from tests.support.tone_triton import chunk_index

REPLY = "Hello, Anna. Your total is $12.50, with tax in it. We ship on Monday."
NEXT_REPLY = "Sorry, go ahead."
SHORT_REPLY = "That is $12.50, Anna."
KEY = "a-secret-for-the-agent"

each_client = pytest.mark.parametrize("client", ["pipecat-sentence", "pipecat-token", "livekit"])
each_framework = pytest.mark.parametrize("client", ["pipecat-token", "livekit"])


def words_off(kept, played):
    """How far a history is from the `played` words that had begun. The interruption must have cut the reply."""
    print(f"Played {played} words, and kept {len(kept.split())}: {kept!r}")
    assert f"{REPLY} ".startswith(f"{kept} ")
    assert 2 < played < len(REPLY.split()) - 1
    return abs(len(kept.split()) - played)


def words_played(tones):
    assert tones == spoken(REPLY)[: len(tones)]
    return words_begun(REPLY, len(tones))


def longest_silence(audio):
    return np.diff(np.flatnonzero(np.abs(audio) > 0.01)).max() / RATE


@each_client
def test_an_interrupted_reply_keeps_what_was_played_and_the_next_is_whole(call, client, gateway, triton):
    result = call(client, gateway, "--interrupt-after=4.9", REPLY, NEXT_REPLY)
    tones, second = triton.words_in(result.audio), spoken(NEXT_REPLY)
    assert words_off(result.history[0], words_played(tones[: -len(second)])) <= 1
    assert (result.history[1:], tones[-len(second) :]) == ([NEXT_REPLY], second)


@each_framework
def test_wrong_word_times_break_the_bound(call, client, gateway, triton, monkeypatch):
    send = sender.ContextSender._send_words

    def send_late(self, words):
        return send(self, [word._replace(start=3 * word.start, end=3 * word.end) for word in words])

    monkeypatch.setattr(sender.ContextSender, "_send_words", send_late)
    result = call(client, gateway, "--interrupt-after=2.2", REPLY)
    assert words_off(result.history[0], words_played(triton.words_in(result.audio))) > 1


@each_client
def test_an_uninterrupted_reply_is_played_and_kept_whole(call, client, gateway, triton):
    result = call(client, gateway, REPLY)
    assert result.history == [REPLY]
    assert triton.words_in(result.audio) == spoken(REPLY)


@pytest.fixture
def gateway_in_parts(triton, tmp_path):
    """Its model streams inside a sentence, at about five times real time."""
    triton.deployment["streams_in_chunk"] = True
    triton.between = lambda call, words_said: time.sleep(0.07)
    with running_gateway(triton.address, tmp_path / "voices") as url:
        yield url


@each_framework
def test_an_interrupted_reply_in_parts_keeps_what_was_played(call, client, gateway_in_parts, triton):
    test_an_interrupted_reply_keeps_what_was_played_and_the_next_is_whole(call, client, gateway_in_parts, triton)
    assert all(protocol.IN_PARTS in each.parameters for each in triton.calls)


@each_framework
def test_a_stall_inside_a_sentence_loses_no_word(call, client, gateway_in_parts, triton):
    triton.between = lambda call, words_said: time.sleep(5 if "total" in call.text and words_said == 2 else 0.07)
    result = call(client, gateway_in_parts, REPLY)
    assert longest_silence(result.audio) > 1
    assert result.history == [REPLY] and triton.words_in(result.audio) == spoken(REPLY)


@pytest.fixture(scope="module")
def recogniser():
    return Recogniser()


@pytest.fixture(scope="module")
def demo_gateway(tmp_path_factory):
    with start_server("demo", "--steps=7") as server, running_gateway(server.grpc, tmp_path_factory.mktemp("v")) as url:
        yield url


@pytest.fixture
def _chunks_made_once(monkeypatch):
    """A CPU may be slower than real time, so a second call gets the first one's audio, with no gaps.

    The first chunk always takes a second. By then all the text has come, and both calls cut it in the same places.
    """
    made, synthesize = {}, Cast.synthesize

    def once(self, balancer, record, chunk, **rest):
        if chunk.text not in made:
            seeded = replace(chunk, options=replace(chunk.options, seed=1))
            made[chunk.text] = synthesize(self, balancer, record, seeded, **rest)
        audio = Future()
        audio.set_running_or_notify_cancel()
        threading.Timer(0 if chunk.index else 1, lambda: audio.set_result(made[chunk.text].result())).start()
        return audio

    monkeypatch.setattr(Cast, "synthesize", once)


@each_framework
@pytest.mark.usefixtures("_chunks_made_once")
def test_the_demo_voice_is_kept_as_far_as_it_was_heard(call, client, demo_gateway, recogniser):
    def words_heard(result):
        print(f"Heard {(transcript := recogniser.transcribe(result.audio))!r}")
        return words_transcribed(REPLY, transcript)

    whole = call(client, demo_gateway, REPLY)
    assert whole.history == [REPLY]
    assert words_heard(whole) >= len(REPLY.split()) - 1  # the recogniser may miss a syllable
    cut = call(client, demo_gateway, "--interrupt-after=4.2", REPLY)
    assert words_off(cut.history[0], words_heard(cut)) <= 1


def test_pipecat_loses_no_audio_when_the_model_stalls(call, gateway, triton):
    triton.before = lambda call: chunk_index(call) == 1 and time.sleep(5.2)  # the first chunk plays for 1.2 s of it
    result = call("pipecat-sentence", gateway, REPLY)
    assert longest_silence(result.audio) > 3.5
    assert triton.words_in(result.audio) == spoken(REPLY)
    assert result.history == [REPLY]


@each_framework
@pytest.mark.parametrize("stalled", [0, 1])
def test_an_interruption_after_a_stall_keeps_what_was_played(call, client, gateway, triton, stalled):
    """From 1.5 to 2.1 s, LiveKit's own pacing is two words behind, even with no stall."""
    triton.before = lambda call: chunk_index(call) == stalled and time.sleep(4)
    result = call(client, gateway, "--interrupt-after=2.2", REPLY)
    assert words_off(result.history[0], words_played(triton.words_in(result.audio))) <= 1


@pytest.mark.parametrize("client", ["pipecat-http", "livekit-http"])
def test_the_one_shot_clients_speak_through_the_bytes_route(call, client, triton, tmp_path):
    with running_gateway(triton.address, tmp_path / "voices", keys=Keys(KEY)) as url:
        result = call(client, url, f"--key={KEY}", SHORT_REPLY)
    assert triton.words_in(result.audio) == spoken(SHORT_REPLY)


@each_framework
def test_a_wrong_key_is_reported_as_one(call, client, triton, tmp_path):
    with running_gateway(triton.address, tmp_path / "voices", keys=Keys(KEY)) as url:
        result = call(client, url, "--key=wrong", status=1)
    assert "401" in result.log.splitlines()[-1]
    assert not triton.calls


@each_framework
def test_an_unknown_voice_is_named_in_the_error(call, client, triton, tmp_path):
    with running_gateway(triton.address, tmp_path / "voices", keys=Keys(KEY)) as url:
        result = call(client, url, f"--key={KEY}", "--voice=nobody", status=1)
    error = result.log.splitlines()[-1]
    assert "nobody" in error and "voice_not_found" in error
    assert not len(result.audio) and not result.history
