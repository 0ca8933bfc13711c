"""Floods, long plans and large requests, and the log and traces that they leave. They share one server.

Its last test kills it.
"""

import json
import re
import uuid
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from urllib.request import Request

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from f5serve.backend import capacity
from f5serve.client import http, protocol
from f5serve.client.balancer import Balancer
from f5serve.client.grpc import GrpcClient
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, InputError, OutOfMemoryError
from tests.server.helpers import (
    BLOCKING,
    ENDLESS_PLAN,
    HELD,
    JOHN,
    OUT_OF_MEMORY,
    PRINTING,
    QUICK,
    faulty_server,
    in_background,
    leaving_nothing,
    same_audio,
    speak,
    stream,
    wait_for_metric,
)
from tests.server.test_tensors import GOOD, inputs, text
from tests.support.collector import collector
from tests.support.servers import PATIENCE, wait_for
from tests.support.texts import passage

pytestmark = pytest.mark.slow

PLACES = 8
WAITING = capacity.waiting_calls(PLACES)
SHORT = Clip(JOHN.samples[12_000:30_000], JOHN.rate, "Some words")
STAGES = {"voice", "text", "queue", "sampler", "vocoder"}
SECRET = "Rumpelstiltskin"


@pytest.fixture(scope="module")
def spans():
    with collector() as kept:
        yield kept


@pytest.fixture(scope="module")
def deployment(micro_model, tmp_path_factory, spans):
    folder = tmp_path_factory.mktemp("floods")
    (folder / "lexicon.txt").write_text("".join(f"name{number} = Ann\n" for number in range(200_000)))
    flags = [f"--max-queue={PLACES}", "--lexicon", folder / "lexicon.txt"]
    env = {"F5SERVE_LOG_FORMAT": "json", "OTEL_TRACES_SAMPLER": "parentbased_always_off", **spans.variables()}
    with faulty_server(micro_model, folder, *flags, env=env) as running:
        yield running


@pytest.fixture
def nvidia(deployment):
    with triton.InferenceServerClient(deployment[0].grpc) as client:
        yield client


def records(server):
    return [json.loads(line) for line in server.log().split("\n")[:-1]]


def logged(server, **wanted):
    return wait_for(lambda: [each for each in records(server) if each.items() >= wanted.items()], wanted)[0]


def tritons_own(server, name, model, *labels):
    with http.direct.open(f"http://{server.metrics}/metrics") as reply:
        found = re.findall(rf"^nv_inference_{name}(\{{.*\}}) (\S+)$", reply.read().decode(), re.M)
    return sum(float(value) for series, value in found if all(f'"{each}"' in series for each in (model, *labels)))


def block(client, gate):
    """Have f5_tts take no more calls for now."""
    request = in_background(speak, client, options=BLOCKING)
    wait_for(gate.with_name("blocked").exists, "the model to stop")
    gate.with_name("blocked").unlink()
    return request


def traceparent():
    trace = uuid.uuid4().hex
    return trace, f"00-{trace}-{'a' * 16}-01"


def root_of(spans, trace):
    """A request's span ends after its children, so those of its own process have come by then."""
    (root,) = wait_for(lambda: [s for s in spans.spans if (s.trace, s.parent) == (trace, "a" * 16)], "its span")
    return root


def test_a_lexicon_of_200_000_entries_is_used_and_described(deployment):
    client = deployment[1]
    assert same_audio(stream(client, "Call name199999."), speak(client, "Call Ann."))
    assert len(client.describe()["lexicon"]) == 200_000


def test_refusals_and_failures_are_logged_with_their_ids_and_without_their_text(deployment, nvidia):
    server, client, _ = deployment
    bad = inputs({**GOOD, "priority": text(SECRET)})
    for keywords in [
        {"request_id": "tritons-id"},
        {"request_id": "overruled", "parameters": {"request_id": "req_1"}},
        {"request_id": f"{SECRET} is\nmy name"},
    ]:
        with pytest.raises(InferenceServerException, match=SECRET):
            nvidia.infer("f5_tts", bad, **keywords)
    with pytest.raises(OutOfMemoryError):
        stream(client, SECRET, options=OUT_OF_MEMORY)
    assert logged(server, model="f5_tts_stream", cause="out_of_memory")["level"] == "error"
    refused = [each.get("request_id") for each in records(server) if each.get("model") == "f5_tts"]
    assert refused == ["tritons-id", "req_1", None]
    assert SECRET not in server.log()


@pytest.mark.parametrize("by", ["parameter", "grpc header", "http header"])
def test_a_callers_trace_is_continued_with_the_time_in_each_stage(deployment, nvidia, spans, by):
    (trace, parent), tensors = traceparent(), {**GOOD, "target_text": text(SECRET)}
    if by == "http header":
        body, length = http._body(protocol.request_tensors(SECRET, JOHN, QUICK))
        headers = {"Inference-Header-Content-Length": length, "Traceparent": parent}
        http.direct.open(Request(f"http://{deployment[0].http}/v2/models/f5_tts/infer", body, headers)).close()
    else:
        nvidia.infer(
            "f5_tts", inputs(tensors), **{"parameters" if by == "parameter" else "headers": {"traceparent": parent}}
        )
    root = root_of(spans, trace)
    assert (root.service, root.name, root.attributes["f5serve.kind"], root.failed) == (
        "f5serve-triton",
        "f5_tts",
        "whole",
        False,
    )
    assert {child.name for child in spans.children(root)} == STAGES
    assert SECRET.encode() not in spans.raw


def test_a_chunks_span_has_the_gateways_id_and_the_cause_of_its_failure(deployment, spans):
    trace, parent = traceparent()
    chunk = Chunk(SECRET, OUT_OF_MEMORY, stream="mine", trace={"traceparent": parent, "request_id": "req_2"})
    assert isinstance(deployment[1].synthesize(JOHN, chunk).exception(), OutOfMemoryError)
    root = root_of(spans, trace)
    assert root.attributes == {
        "f5serve.request_id": "req_2",
        "f5serve.model": "f5_tts",
        "f5serve.kind": "chunk",
        "f5serve.cancelled": False,
        "error.type": "out_of_memory",
    }
    assert logged(deployment[0], request_id="req_2")["trace_id"] == trace


def test_a_streams_trace_follows_each_chunk_into_f5_tts(nvidia, spans):
    trace, parent = traceparent()
    nvidia.start_stream(lambda result, error: None)
    tensors = inputs({**GOOD, "target_text": text(passage(20))})
    nvidia.async_stream_infer("f5_tts_stream", tensors, parameters={"traceparent": parent})
    root = root_of(spans, trace)
    voice, planning, *chunks = spans.children(root)
    assert (root.name, voice.name, planning.name) == ("f5_tts_stream", "voice", "text")
    assert [(chunk.name, chunk.attributes["f5serve.chunk"]) for chunk in chunks[:2]] == [("chunk", 0), ("chunk", 1)]
    wait_for(lambda: all(map(spans.children, chunks)), "the spans of f5_tts")
    for chunk in chunks:
        (call,) = spans.children(chunk)
        assert sorted(stage.name for stage in spans.children(call)) == sorted(STAGES)


def test_tritons_queue_refuses_a_flood_and_keeps_room_for_later_chunks_and_cancellations(faulty):
    server, client, gate = faulty
    cancelled = server.metric("cancellations_total", kind="whole")
    doomed = client.speak("Hi.", SHORT, HELD)
    wait_for_metric(server, "queue_depth", 1)
    blocker = block(client, gate)
    flood = [client.speak("Hi.", SHORT, QUICK) for _ in range(1_000)]
    wait_for(lambda: sum(call.done() for call in flood) == len(flood) - WAITING, "the refusals")
    assert all(isinstance(call.exception(), BusyError) for call in flood if call.done())
    with pytest.raises(BusyError, match="Triton's own queue is full"):
        http.speak(server.http, "Hi.", SHORT, QUICK)
    waiting = tritons_own(server, "pending_request_count", "f5_tts")
    later = client.synthesize(SHORT, Chunk("And so on.", QUICK, 1, stream="admitted"))
    doomed.cancel()
    wait_for(lambda: tritons_own(server, "pending_request_count", "f5_tts") >= waiting + 2, "both to be queued")
    gate.with_name("unblock").touch()
    assert len(later.result())
    assert len(blocker.result())
    wait_for_metric(server, "cancellations_total", cancelled + 1, kind="whole")
    assert {type(call.exception()) for call in flood} == {BusyError, type(None)}
    assert logged(server, model="f5_tts", cause="busy")["level"] == "warning"


def test_a_flood_of_streams_is_refused_before_any_of_it_is_planned(faulty, nvidia):
    _, client, gate = faulty
    errors = SimpleQueue()
    nvidia.start_stream(lambda result, error: error and errors.put(error))
    tensors = inputs(protocol.request_tensors("Hi.", SHORT, ENDLESS_PLAN))
    for _ in range(PLACES + 200):
        nvidia.async_stream_infer("f5_tts_stream", tensors)
    for _ in range(200):
        assert isinstance(protocol.decode_error(errors.get(timeout=PATIENCE).message()), BusyError)
    with pytest.raises(BusyError, match=f"limit of {PLACES} requests"):
        stream(client)
    gate.unlink()
    nvidia.stop_stream()
    assert errors.empty()
    gate.with_name("planning").unlink()


def test_a_stream_outlasts_a_flood_that_fills_the_queue_of_f5_tts(faulty):
    server, client, gate = faulty
    expected = stream(client, passage(60), SHORT)
    with closing(client.stream(passage(60), SHORT, replace(QUICK, steps=32))) as pieces:
        heard = [next(pieces)]
        blocker = block(client, gate)
        flood = [client.speak("Hi.", SHORT, QUICK) for _ in range(2 * WAITING)]
        wait_for(lambda: sum(call.done() for call in flood) >= WAITING, "the refusals")
        wait_for_metric(server, "queue_depth", 0)  # so its next chunks are being refused
        gate.with_name("unblock").touch()
        heard += pieces
    assert sum(len(piece.samples) for piece in heard) == len(expected)
    wait([blocker, *flood])


def test_tritons_batcher_is_woken_after_a_call(deployment):
    server, client, _ = deployment
    timed_out = partial(tritons_own, server, "request_failure", "f5_tts", "REJECTED")
    before = timed_out()
    speak(client, "Hi.")
    wait_for(lambda: timed_out() > before, "a call that has timed out")


def test_calls_that_claim_to_be_later_chunks_are_bounded_and_spare_those_of_a_stream_that_began_here(faulty):
    server, client, gate = faulty
    room = capacity.max_calls(PLACES) // 2
    client.synthesize(SHORT, Chunk("Hi.", QUICK, stream="ours")).result()
    flood = [
        client.synthesize(SHORT, Chunk("Hi.", HELD, 1, stream=f"stranger {number}")) for number in range(room + 20)
    ]
    wait_for(lambda: sum(call.done() for call in flood) == 20, "the refusals")
    assert all(f"limit of {room} open calls" in str(call.exception()) for call in flood if call.done())
    ours = client.synthesize(SHORT, Chunk("Hi.", HELD, 1, stream="ours"))
    wait_for_metric(server, "queue_depth", room + 1)
    with closing(Balancer([server.grpc])) as balancer:
        refusals = server.metric("refusals_total")
        moved = balancer.synthesize(SHORT, Chunk("Hi.", QUICK, 1, stream="from another replica"))
        wait_for(lambda: server.metric("refusals_total") > refusals, "it to be refused")
        for call in flood:
            call.cancel()
        gate.unlink()
        assert len(ours.result())
        assert len(moved.result())


def test_the_log_of_refusals_has_a_bounded_rate(deployment):
    server, client, _ = deployment

    def refuse_one_more():
        assert isinstance(client.speak(" ", SHORT, QUICK).exception(), InputError)
        return [each for each in records(server) if each.get("cause") == "input" and "suppressed" in each]

    assert wait_for(refuse_one_more, "a line that counts those left out")[0]["suppressed"] >= 1


@pytest.mark.parametrize("route", [speak, stream])
def test_long_plans_leave_threads_for_others_and_stop_when_they_are_cancelled(faulty, route):
    server, client, gate = faulty
    long, timed = passage(120), replace(ENDLESS_PLAN, duration=20.0)
    with closing(GrpcClient(server.grpc)) as other:
        plans = [in_background(route, other, long, SHORT, timed) for _ in range(PLACES - 2)]
        wait_for(gate.with_name("planning").exists, "a plan to begin")
        for _ in range(3):
            assert len(route(client, "Hi.", SHORT, replace(QUICK, duration=1.0)))
    assert all(plan.exception() for plan in plans)
    assert len(route(client, long, SHORT, replace(QUICK, duration=20.0)))  # on the thread that they held
    gate.with_name("planning").unlink()


def test_long_replies_are_admitted_only_while_all_their_audio_would_fit(faulty):
    server, client, _ = faulty
    book = (passage(100) * 100)[:20_000]  # at this speed, about 520 MB of audio
    books = [client.speak(book, JOHN, replace(HELD, speed=0.25)) for _ in range(PLACES)]
    (refused,) = wait(books, PATIENCE, "FIRST_COMPLETED").done
    with pytest.raises(BusyError, match="replies to long requests are at their limit of 4,096 MB"):
        refused.result()
    wait_for_metric(server, "queue_depth", PLACES - 1)
    assert len(speak(client, "Hi."))
    assert sum(each.cancel() for each in books) == PLACES - 1


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        *(
            ({name: "x" * 129}, f"{name} has 129 characters, and the limit is 128")
            for name in ("call_id", "stream_id", "cancel_call")
        ),
        ({"anything": "x" * 100_000}, "the limit is 16,384"),
    ],
)
def test_a_parameter_that_is_too_long_is_refused(nvidia, parameters, cause):
    with pytest.raises(InferenceServerException, match=rf"\[input\] .*{cause}"):
        nvidia.infer("f5_tts", inputs(GOOD), parameters=parameters)


def test_a_chunk_that_could_never_fit_is_refused_before_it_is_read(deployment):
    with pytest.raises(InputError, match="the limit is 8,192"):
        deployment[1].synthesize(SHORT, Chunk("你好" * 500_000, QUICK, stream="huge")).result()


def test_clients_of_the_vocoder_are_bounded_and_do_not_hold_up_speech(faulty, nvidia):
    _, client, gate = faulty
    endings = SimpleQueue()
    for _ in range(capacity.VOCODER_CALLS + 5):
        mel = inputs({"mel": np.full((1, 100, 4), HELD.sway, np.float32)})
        nvidia.async_infer("vocoder", mel, lambda result, error: endings.put(error))
    assert all("[busy]" in str(endings.get(timeout=PATIENCE)) for _ in range(5))
    assert len(speak(client, "Hi."))
    gate.unlink()
    assert [endings.get(timeout=PATIENCE) for _ in range(capacity.VOCODER_CALLS)] == [None] * capacity.VOCODER_CALLS


def test_every_line_of_the_log_is_json_whichever_process_wrote_it(deployment):
    server, client, _ = deployment
    speak(client, options=PRINTING)
    assert logged(server, message="something printed")["source"] == "triton"
    assert any(each["message"].startswith("Engine: torch") for each in records(server))  # from the build
    assert all(each.keys() >= {"time", "level", "message"} for each in records(server))


def test_killing_the_launcher_while_it_serves_leaves_nothing(deployment):
    server, client, gate = deployment
    gate.touch()
    held = [in_background(route, client, options=HELD) for route in (speak, stream)]
    wait_for_metric(server, "queue_depth", 2)
    with leaving_nothing(server, soon=True):
        server.process.kill()
    assert all(request.exception() for request in held)
