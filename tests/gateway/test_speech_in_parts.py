"""A model that streams inside a sentence, on the speech API and the socket."""

import base64
import threading
from contextlib import closing

import httpx2
import numpy as np
import pytest

from f5serve.client import protocol
from f5serve.core.errors import InputError
from f5serve.gateway.cartesia import sender
from tests.gateway.helpers import connect, events, metric, speak
from tests.support.agent import Agent
from tests.support.gateway import running_gateway
from tests.support.scripted_triton import PATIENCE
from tests.support.tone_triton import ToneTriton, chunk_index

TEXT = "Thanks for calling us. [pause:0.3s] We are open today."
WORDS = TEXT.replace("[pause:0.3s]", "").split()


@pytest.fixture(scope="module")
def _parted_gateway(tmp_path_factory):
    with (
        closing(ToneTriton(stock=True, streams_in_chunk=True)) as triton,
        running_gateway(triton.address, tmp_path_factory.mktemp("voices")) as url,
        connect(url) as client,
    ):
        yield triton, client


@pytest.fixture
def model(_parted_gateway):
    triton = _parted_gateway[0]
    triton.between = lambda call: None
    triton.calls.clear()
    return triton


@pytest.fixture
def parted(_parted_gateway, model):
    """A client of a gateway whose model streams. That of `http` makes the same sound whole."""
    return _parted_gateway[1]


def hold(model):
    """Each chunk stops after its first part, until the event is set or the chunk is cancelled."""
    resumed = threading.Event()

    def wait(call):
        while not resumed.wait(0.01) and not call.ended.is_set():
            pass

    model.between = wait
    return resumed


def pcm(data):
    return np.frombuffer(data, "<i2").astype(int)


def test_audio_is_heard_before_its_sentence_is_finished_and_adds_up_to_the_same(parted, model, http):
    resumed, request = hold(model), {"input": TEXT, "response_format": "pcm"}
    with parted.stream("POST", "/v1/audio/speech", json=request) as reply:
        data = reply.iter_bytes()
        first = next(data)
        assert 0 < len(first) <= 2 * 2_400
        model.wait_for_calls(2)  # the next sentence does not wait for this one
        resumed.set()
        assert first + b"".join(data) == http.post("/v1/audio/speech", json=request).content


def test_a_whole_reply_asks_for_no_parts(parted, model):
    assert speak(parted, TEXT, stream=False).content
    assert model.calls and not [call for call in model.calls if protocol.IN_PARTS in call.parameters]


def test_events_give_each_word_once_at_the_times_of_the_whole_audio(parted, http):
    def heard(client):
        found = events(speak(client, TEXT, stream_format="sse", timestamps=True).content)
        assert found[-1]["type"] == "speech.audio.done"
        audio = b"".join(base64.b64decode(each["audio"]) for each in found if each["type"] == "speech.audio.delta")
        return [word for each in found if each["type"] == "speech.audio.words" for word in each["words"]], audio

    (words, audio), (expected, whole) = heard(parted), heard(http)
    assert [word["text"] for word in words] == WORDS and audio == whole
    assert words == [pytest.approx(word, abs=0.002) for word in expected]


def test_a_failure_in_the_middle_of_a_sentence_is_an_error_after_its_audio(parted, model):
    heard = threading.Event()

    def fail(call):
        heard.wait(PATIENCE)
        raise InputError("it never stopped")

    model.between = fail
    with parted.stream("POST", "/v1/audio/speech", json={"input": "Hello there.", "stream_format": "sse"}) as reply:
        lines = filter(None, reply.iter_lines())
        assert "speech.audio.delta" in next(lines)
        heard.set()
        assert "it never stopped" in next(lines)
        with pytest.raises(httpx2.RemoteProtocolError):
            next(lines)


@pytest.mark.parametrize("rate", [8_000, 24_000, 44_100])
@pytest.mark.parametrize("user_agent", ["Pipecat", "LiveKit Agents"])
def test_the_socket_resamples_a_sentence_as_one_sound_and_its_words_have_audio_after_them(
    parted, model, http, monkeypatch, rate, user_agent
):
    monkeypatch.setattr(sender, "STALL_SECONDS", PATIENCE)
    resumed, audio = hold(model), {"output_format": {"encoding": "pcm_s16le", "sample_rate": rate}}
    firsts = metric(parted, "first_audio_seconds_count")
    with closing(Agent(parted.base_url, user_agent_header=user_agent)) as agent, closing(Agent(http.base_url)) as other:
        agent.send("Thanks for calling us.", **audio)
        reply = agent.until(types=["chunk"])
        resumed.set()
        reply.messages += agent.until().messages
        expected = other.speak("Thanks for calling us.", **audio)
    assert np.abs(pcm(reply.audio) - pcm(expected.audio)).max() <= 1
    assert [each["type"] for each in reply.messages[-3:]] == ["timestamps", "chunk", "done"]
    assert [word for word, *_ in reply.words] == [word for word, *_ in expected.words]
    shifts = np.array([word[1:] for word in reply.words]) - [word[1:] for word in expected.words]
    assert np.ptp(shifts) < 0.003 and (abs(shifts.max()) < 0.003 or user_agent != "Pipecat")  # LiveKit's has any stall
    assert metric(parted, "first_audio_seconds_count") == firsts + 1
    assert min(model.calls, key=chunk_index).parameters.get("held_back_ms") == (None if rate == 24_000 else 80)


def test_a_stall_in_a_sentence_is_kept_alive_by_its_own_samples_and_loses_no_word(parted, model, http, monkeypatch):
    with closing(Agent(http.base_url)) as other:
        expected = other.speak("Hi there.")
    monkeypatch.setattr(sender, "QUIET_SECONDS", 0.1)
    resumed = hold(model)
    with closing(Agent(parted.base_url)) as agent:
        agent.send("Hi there.")
        pieces = []
        while [len(piece) for piece in pieces[-4:]] != [2] * 4:
            pieces += agent.until(types=["chunk"]).pieces
        resumed.set()
        reply = agent.until()
    heard, whole = pcm(b"".join(pieces) + reply.audio), pcm(expected.audio)
    assert np.abs(heard[: len(whole)] - whole).max() <= 1 and not heard[len(whole) :].any()
    assert reply.words == [
        (word, pytest.approx(start, abs=0.002), pytest.approx(end, abs=0.002)) for word, start, end in expected.words
    ]


def test_a_cancel_in_the_middle_of_a_sentence_drops_it_and_the_next(parted, model):
    hold(model)
    with closing(Agent(parted.base_url)) as agent:
        agent.send(TEXT)
        agent.until(types=["chunk"])
        model.wait_for_calls(2)
        agent.cancel()
        assert all(call.ended.wait(PATIENCE) for call in model.calls)
    assert sorted(map(chunk_index, model.calls)) == [0, 1] and len(model.cancellations) >= 2
