"""Chunks in parts through real Triton and the gateway. tests/families/shared.py has what all models do."""

import signal
import uuid
from contextlib import closing, suppress

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from f5serve.client import protocol
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.families.cosyvoice.seeded import write_seeded_model
from tests.families.shared import CLIP, GIVEN, OPTIONS, assert_same
from tests.gateway.helpers import connect, events
from tests.server.helpers import wait_for_metric, wait_until_idle
from tests.support.agent import Agent
from tests.support.servers import PATIENCE, start_server, wait_for

pytestmark = pytest.mark.slow

RATE = 24_000
SENTENCE = "The ferry left at seven, and nobody had much to say."
LONG_SENTENCE = "The ferry left " + "and came back and left again " * 5 + "at last."
SLOW = {"steps": 16}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_seeded_model(tmp_path_factory.mktemp("cosyvoice"), "small", texts=[SENTENCE, LONG_SENTENCE]).model


@pytest.fixture(scope="module")
def server(model):
    with start_server(model, "--device=cpu", "--max-queue=2", "--grace=60", gateway=True) as server:
        yield server


@pytest.fixture
def client(server):
    with closing(GrpcClient(server.grpc)) as client:
        yield client


@pytest.fixture
def gateway(server):
    with connect(server.gateway) as client:
        client.timeout = PATIENCE
        yield client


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


def test_a_sentences_audio_begins_before_it_is_all_made_and_its_words_follow(client, gateway):
    first, *rest = client.stream(SENTENCE, CLIP, OPTIONS)
    assert len(first.samples) < 1.5 * RATE and rest
    request = {"input": SENTENCE, "response_format": "pcm", "stream_format": "sse", "timestamps": True, **GIVEN}
    found = events(gateway.post("/v1/audio/speech", json=request).content)
    types = [each["type"].removeprefix("speech.audio.") for each in found]
    assert (types[:2], types.count("words"), types[-1]) == (["delta", "delta"], 1, "done")
    with closing(Agent(gateway.base_url, user_agent_header="LiveKit")) as agent:
        reply = agent.speak(SENTENCE, **GIVEN)
    assert [each["type"] for each in reply.messages[-3:]] == ["timestamps", "chunk", "done"]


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
