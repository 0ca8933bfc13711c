"""Limits, metrics and faults that a server survives. They share one, whose sampler has faults planted in it."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from f5serve.client import http
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, InputError, NonFiniteError, OutOfMemoryError
from tests.server.helpers import (
    HELD,
    JOHN,
    NOT_FINITE,
    OUT_OF_MEMORY,
    QUICK,
    WATCHED,
    faulty_server,
    in_background,
    same_audio,
    speak,
    stream,
    wait_for_metric,
    wait_until_idle,
)
from tests.support.servers import wait_for
from tests.support.texts import passage

pytestmark = pytest.mark.slow

BULK = replace(HELD, priority="bulk")


@pytest.fixture(scope="module")
def deployment(micro_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    (folder / "lexicon.txt").write_text("SQL = sequel\n")
    flags = ["--max-queue=4", "--stream-buffer-mb=100", "--language=en", "--lexicon", folder / "lexicon.txt"]
    with faulty_server(micro_model, folder, *flags) as running:
        yield running


def test_metrics_count_each_request_once(faulty):
    server, client, _ = faulty
    chunk = Chunk("Hello there.", QUICK, stream="mine", first=True)
    made = [speak(client), stream(client), client.synthesize(JOHN, chunk).result()]
    for route in (speak, stream):
        with pytest.raises(InputError):
            route(client, "")
    for kind in ("whole", "stream"):
        wait_for_metric(server, "failures_total", 1, kind=kind, cause="input")
    assert server.metric("failures_total") == 2
    assert [server.metric("request_seconds_count", kind=kind) for kind in ("whole", "stream", "chunk")] == [1, 1, 1]
    assert [server.metric("first_audio_seconds_count", kind=kind) for kind in ("stream", "chunk")] == [1, 1]
    assert server.metric("audio_seconds_total") == pytest.approx(sum(map(len, made)) / 24_000)
    assert (server.metric("voice_cache_misses_total"), server.metric("voice_cache_hits_total")) == (1, 3)
    assert server.metric("batch_frames_count") == 3
    assert server.metric("batch_frames_sum") > sum(map(len, made)) / 256
    for stage in ("text", "queue", "sampler", "vocoder"):
        assert server.metric("stage_seconds_count", stage=stage) == 3
        assert server.metric("stage_seconds_sum", stage=stage) > 0


@pytest.mark.parametrize("route", [speak, stream])
def test_the_deployments_language_and_lexicon_apply_on_every_route(faulty, route):
    client = faulty[1]
    assert same_audio(route(client, "SQL has 3 parts."), route(client, "sequel has three parts."))
    assert client.describe()["lexicon"] == {"SQL": "sequel"}


def test_a_full_queue_refuses_at_once_keeps_a_place_for_live_work_and_finishes_what_it_took(faulty):
    server, client, gate = faulty
    accepted = [in_background(stream, client, passage(60), options=BULK)]
    accepted += [in_background(speak, client, options=BULK) for _ in range(2)]
    wait_for_metric(server, "queue_depth", 3)
    with pytest.raises(BusyError, match="limit of 3 bulk requests"):
        speak(client, options=BULK)
    accepted.append(in_background(stream, client, passage(30), options=HELD))
    wait_for_metric(server, "queue_depth", 4)
    for route in (
        partial(speak, client),
        partial(stream, client),
        partial(http.speak, server.http, "Hi.", JOHN, QUICK),
    ):
        with pytest.raises(BusyError, match="limit of 4 requests"):
            route()
    wait_for_metric(server, "refusals_total", 4, cause="busy")
    gate.unlink()
    assert all(len(request.result()) for request in accepted)


def test_a_finished_request_is_freed_without_more_traffic_to_prompt_the_collector(faulty):
    _, client, gate = faulty
    speak(client, options=WATCHED)
    speak(client)  # an idle thread may still name the last chunk that it saw
    wait_for(gate.with_name("freed").exists, "its task to be freed", patience=30)


@pytest.mark.parametrize("by", ["a second call", "grpc itself"])
def test_a_cancelled_request_frees_its_place(faulty, by):
    server, client, _ = faulty
    before = server.metric("cancellations_total", kind="whole")
    with closing(GrpcClient(server.grpc)) as other:
        speech = (client if by == "a second call" else other).speak("Hello there.", JOHN, HELD)
        wait_for_metric(server, "queue_depth", 1)
    if by == "a second call":
        speech.cancel()
    wait_for_metric(server, "queue_depth", 0)
    wait_for_metric(server, "cancellations_total", before + 1, kind="whole")


def test_a_cancelled_stream_frees_chunks_that_are_already_in_f5_tts(faulty):
    server = faulty[0]
    other = GrpcClient(server.grpc)
    request = in_background(stream, other, passage(100), options=BULK)
    wait_for_metric(server, "queue_depth", 1)
    other.close()
    assert request.exception()
    wait_until_idle(server)  # with the gate still shut


@pytest.mark.parametrize(("options", "error"), [(OUT_OF_MEMORY, OutOfMemoryError), (NOT_FINITE, NonFiniteError)])
def test_a_fault_of_one_request_spares_its_neighbour(faulty, options, error):
    server, client, _ = faulty
    slow = replace(QUICK, steps=24)
    alone, neighbour = speak(client, options=slow), client.speak("Hello there.", JOHN, slow)
    for route in (speak, stream):
        with pytest.raises(error):
            route(client, options=options)
    assert same_audio(neighbour.result().samples, alone)
    wait_for_metric(server, "failures_total", 2, cause=error.cause)


def test_long_streams_are_admitted_only_while_triton_could_hold_all_their_audio(faulty):
    server, client, _ = faulty
    with pytest.raises(InputError, match=r"limit for one gRPC stream is 1,092 s \(100 MB\)"):
        stream(client, passage(4_000))
    other = GrpcClient(server.grpc)
    book = in_background(stream, other, passage(1_700), options=HELD)
    wait_for_metric(server, "queue_depth", 1)
    with pytest.raises(BusyError, match="limit is 100 MB"):
        stream(client, passage(1_700))
    assert np.any(stream(client))
    other.close()
    assert book.exception()
    wait_until_idle(server)
    assert np.any(next(client.stream(passage(1_700), JOHN, QUICK)).samples)
