"""The small seeded model through real Triton and the gateway, against the same model in this process."""

import base64
import signal
import uuid
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from f5serve import InputError, Synthesizer, demo
from f5serve.audio.decode import decode
from f5serve.client import http, protocol
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.families.cosyvoice.seeded import write_seeded_model
from tests.gateway.helpers import connect, events
from tests.server.helpers import wait_for_metric, wait_until_idle
from tests.support.agent import Agent
from tests.support.servers import PATIENCE, start_server, wait_for

pytestmark = pytest.mark.slow

RATE = 24_000
SENTENCE = "The ferry left at seven, and nobody had much to say."
TEXT = f"{SENTENCE} [pause:0.3s] Gulls followed us."
LONG_SENTENCE = "The ferry left " + "and came back and left again " * 5 + "at last."
WORDS = TEXT.replace("[pause:0.3s]", "").split()
AUDIO, TRANSCRIPT = demo.clip()
CLIP = Clip(*decode(AUDIO), TRANSCRIPT)
GIVEN = {"seed": 1, "steps": 2}
OPTIONS, SLOW = Options(**GIVEN), {"steps": 16}
PCM = {"encoding": "pcm_s16le", "sample_rate": RATE}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_seeded_model(tmp_path_factory.mktemp("cosyvoice"), "small", texts=[TEXT, LONG_SENTENCE]).model


@pytest.fixture(scope="module")
def server(model):
    with start_server(model, "--device=cpu", "--max-queue=2", "--grace=60", gateway=True) as server:
        yield server


@pytest.fixture(scope="module")
def tts(model):
    return Synthesizer.load(model, device="cpu")


@pytest.fixture(scope="module")
def whole(tts):
    return tts.speak(TEXT, **GIVEN)


@pytest.fixture(scope="module")
def streamed(tts):
    return np.concatenate(list(tts.stream(TEXT, **GIVEN)))


@pytest.fixture
def client(server):
    with closing(GrpcClient(server.grpc)) as client:
        yield client


@pytest.fixture
def gateway(server):
    with connect(server.gateway) as client:
        client.timeout = PATIENCE
        yield client


def assert_same(samples, expected):
    assert len(samples) == len(expected) and np.linalg.norm(samples - expected) <= 2e-3 * np.linalg.norm(expected)


def differ(one, other):
    return len(one) != len(other) or np.linalg.norm(one - other) > 0.02 * np.linalg.norm(other)


def pcm(data):
    return np.frombuffer(data, "<i2") / 32_767


def speak(gateway, text=TEXT, **fields):
    return gateway.post("/v1/audio/speech", json={"input": text, "response_format": "pcm", **GIVEN, **fields})


def assert_timed(words, samples):
    """Each sentence's words lie along its own audio, on either side of the pause."""
    assert [text.strip() for text, *_ in words] == WORDS
    times = [time for _, *span in words for time in span]
    assert times == sorted(times) and 0 <= times[0] < 0.2
    assert times[-1] == pytest.approx(len(samples) / RATE, abs=0.2)
    end, start = words[-4][2], words[-3][1]
    assert start - end >= 0.299 and not samples[round((end + start) / 2 * RATE) :][:100].any()


class RawChunk:
    """A chunk in parts by Triton's own client, which fetches a part only when told to."""

    def __init__(self, server, outputs=None):
        self._client, self._id = triton.InferenceServerClient(server.grpc), uuid.uuid4().hex
        parameters = {protocol.STREAM_ID: self._id, protocol.CALL_ID: self._id, protocol.IN_PARTS: True}
        self.first = self._call(protocol.request_tensors(SENTENCE, CLIP, OPTIONS), parameters, outputs)

    def next(self):
        return self._call(*protocol.continue_request(self._id))

    def rest(self):
        replies = [self.first]
        while replies[-1].as_numpy(protocol.MORE).item():
            replies.append(self.next())
        return np.concatenate([reply.as_numpy(protocol.WAVEFORM)[0] for reply in replies])

    def cancel(self):
        self._call(*protocol.cancel_request(self._id))

    def _call(self, tensors, parameters, outputs=None):
        inputs = [
            triton.InferInput(name, each.shape, protocol.INPUTS[name]).set_data_from_numpy(each)
            for name, each in tensors.items()
        ]
        priority = parameters.pop(protocol.PRIORITY, 0)
        return self._client.infer(protocol.MODEL, inputs, outputs=outputs, priority=priority, parameters=parameters)


def test_tritons_models_give_the_speech_of_this_process(server, client, whole, streamed):
    assert differ(streamed, whole.samples)
    assert_same(client.speak(TEXT, CLIP, OPTIONS).result(PATIENCE).samples, whole.samples)
    assert_same(http.speak(server.http, TEXT, CLIP, OPTIONS).samples, whole.samples)
    pieces = [piece.samples for piece in client.stream(TEXT, CLIP, OPTIONS)]
    assert len(pieces[0]) < 1.5 * RATE and len(pieces) > 2
    assert_same(np.concatenate(pieces), streamed)


def test_the_speech_api_gives_it_too_streamed_and_whole(gateway, whole, streamed):
    assert_same(pcm(speak(gateway).content), streamed)
    assert_same(pcm(speak(gateway, stream=False).content), whole.samples)
    assert_timed(whole.words, whole.samples)


def test_events_bring_a_sentences_words_after_its_audio_has_begun(gateway, streamed):
    found = events(speak(gateway, stream_format="sse", timestamps=True).content)
    types = [each["type"].removeprefix("speech.audio.") for each in found]
    assert (types[:2], types.count("words"), types[-1]) == (["delta", "delta"], 2, "done")
    assert_same(pcm(b"".join(base64.b64decode(each.get("audio", "")) for each in found)), streamed)
    assert_timed([tuple(word.values()) for each in found for word in each.get("words", ())], streamed)


def test_the_socket_gives_the_speech_and_every_word(server, tts):
    text = "Gulls followed us for a mile or more."
    with closing(Agent(server.gateway, user_agent_header="LiveKit")) as agent:
        reply = agent.speak(text, output_format=PCM, language="none", **GIVEN)
    assert [each["type"] for each in reply.messages[-3:]] == ["timestamps", "chunk", "done"]
    assert [word.strip() for word, *_ in reply.words] == text.split()
    expected = np.concatenate(list(tts.stream(text, **GIVEN)))
    assert_same(np.trim_zeros(pcm(reply.audio)), np.trim_zeros(np.rint(expected * 32_767)) / 32_767)


def test_instructions_change_the_speech_on_each_route(client, gateway, tts):
    text, how = "Gulls followed us.", {"instructions": "Whisper it."}
    expected = np.concatenate(list(tts.stream(text, **GIVEN, **how)))
    assert differ(expected, np.concatenate(list(tts.stream(text, **GIVEN))))
    assert_same(pcm(speak(gateway, text, **how).content), expected)
    assert_same(np.concatenate([each.samples for each in client.stream(text, CLIP, replace(OPTIONS, **how))]), expected)


def test_a_clip_needs_no_transcript(client, gateway, tts):
    text = "Gulls followed us."
    expected = np.concatenate(list(tts.stream(text, tts.voice(AUDIO, ""), **GIVEN)))
    pieces = client.stream(text, Clip(CLIP.samples, CLIP.rate, ""), OPTIONS)
    assert_same(np.concatenate([piece.samples for piece in pieces]), expected)
    form = {"name": "wordless", "no_transcript": "true"}
    gateway.post("/v1/audio/voices", data=form, files={"audio_sample": AUDIO.read_bytes()}).raise_for_status()
    assert_same(pcm(speak(gateway, text, voice="wordless").content), expected)


def test_an_option_that_does_not_apply_is_refused_by_name_on_each_route(server, client, gateway):
    refusal, options = "sway cannot be used with a cosyvoice model", Options(sway=0.5)
    with pytest.raises(InputError, match=refusal):
        client.speak(TEXT, CLIP, options).result(PATIENCE)
    with pytest.raises(InputError, match=refusal):
        list(client.stream(TEXT, CLIP, options))
    reply = speak(gateway, sway=0.5)
    assert reply.status_code == 400 and refusal in reply.text
    with closing(Agent(server.gateway)) as agent:
        assert refusal in agent.speak(sway=0.5).ending["error"]


def test_a_chunk_in_parts_is_counted_once(server, client):
    def counts():
        names = "request_seconds_count", "first_audio_seconds_count"
        return [server.metric(name, kind="chunk") for name in names] + [server.metric("audio_seconds_total")]

    refused = server.metric("failures_total", kind="chunk")
    client.synthesize(CLIP, Chunk(SENTENCE, Options(sway=0.5), on_part=len)).exception(PATIENCE)
    wait_for_metric(server, "failures_total", refused + 1, kind="chunk")  # and so every call before it is counted
    before, parts = counts(), []
    chunk = Chunk(SENTENCE, OPTIONS, stream="counted", first=True, on_part=parts.append)
    samples = client.synthesize(CLIP, chunk).result(PATIENCE)
    heard = np.concatenate(parts)
    assert len(heard) < len(samples) and np.array_equal(heard, samples[: len(heard)])
    added = pytest.approx([1, 1, len(samples) / RATE], abs=1e-3)
    wait_for(lambda: list(np.subtract(counts(), before)) == added, "the chunk to be counted")


def test_a_call_that_leaves_out_the_output_is_answered_whole(server, client):
    reply = RawChunk(server, outputs=[triton.InferRequestedOutput(protocol.WAVEFORM)]).first
    expected = client.synthesize(CLIP, Chunk(SENTENCE, OPTIONS, stream="whole")).result(PATIENCE)
    assert_same(reply.as_numpy(protocol.WAVEFORM)[0], expected)


@pytest.mark.parametrize("route", ["stream model", "speech API", "socket"])
def test_a_listener_that_leaves_in_the_middle_of_a_sentence_stops_its_work(server, client, gateway, route):
    kind = "stream" if route == "stream model" else "chunk"
    cancelled = server.metric("cancellations_total", kind=kind)
    if route == "stream model":
        with closing(client.stream(LONG_SENTENCE, CLIP, Options(**SLOW))) as pieces:
            next(pieces)
    elif route == "speech API":
        with gateway.stream("POST", "/v1/audio/speech", json={"input": LONG_SENTENCE, **SLOW}) as reply:
            next(reply.iter_bytes())
    else:
        with closing(Agent(server.gateway)) as agent:
            agent.send(LONG_SENTENCE, **SLOW)
            while len(agent.until(types=["chunk"]).audio) <= 2:
                pass
            agent.cancel()
    wait_for(lambda: server.metric("cancellations_total", kind=kind) > cancelled, "the cancellation")
    wait_until_idle(server)


def test_unfetched_chunks_hold_their_places_until_they_are_fetched_cancelled_or_abandoned(server):
    def admitted():
        with suppress(InferenceServerException):
            return RawChunk(server)

    abandoned, fetched = RawChunk(server), wait_for(admitted, "an earlier test's place")
    with pytest.raises(InferenceServerException, match=r"\[busy\]"):
        RawChunk(server)
    assert len(fetched.rest()) > RATE  # a full queue refuses no follow-up
    (cancelled := RawChunk(server)).cancel()
    last = wait_for(admitted, "a place"), wait_for(admitted, "the abandoned chunk's place")
    for chunk in (cancelled, abandoned):
        with pytest.raises(InferenceServerException, match=r"\[unavailable\] No chunk in parts"):
            chunk.next()
    for chunk in last:
        chunk.cancel()


def test_a_server_that_is_stopping_finishes_the_sentences_that_it_has_begun(server, client):
    expected = client.synthesize(CLIP, Chunk(SENTENCE, OPTIONS, stream="before", on_part=len)).result(PATIENCE)
    chunk = RawChunk(server)
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: not client.ready(), "it to drain")
    assert_same(chunk.rest(), expected)
    assert server.process.wait(PATIENCE) == 0
