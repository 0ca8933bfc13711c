"""What one request or one key may take of the gateway's memory and threads."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from f5serve.audio.encode import Encoder
from f5serve.gateway import turns
from f5serve.gateway.keys import Keys
from f5serve.gateway.lanes import WIDTHS, Lanes
from f5serve.text.normaliser import Normaliser, Sentence
from tests.gateway.helpers import SPEECH, VOICES, as_key, metric, post_by_hand, refusal, seconds, sentences, speak
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

KEYS = Keys("operator:root, ann:ann, bob:bob")


def test_a_body_of_very_many_values_is_refused_before_it_is_parsed(http):
    assert "250,000 commas and brackets" in refusal(speak(http, unknown=[[0]] * 130_000), 413)
    assert speak(http, "Hello" + "," * 199_000, unknown=[[0]] * 1_000).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "kind"),
    [
        ("PUT", "/v1/audio/aliases/alloy", "application/json"),
        ("PUT", "/v1/audio/aliases/alloy", "multipart/form-data; boundary=x"),
        ("PUT", f"{VOICES}/john", "application/x-www-form-urlencoded"),
        ("GET", "/v1/models", "application/json"),
    ],
)
def test_a_body_that_can_hold_no_audio_has_a_small_limit(http, method, path, kind):
    response = http.request(method, path, content=b"[" + b"0," * 200_000, headers={"Content-Type": kind})
    assert "limit of 256 kB" in refusal(response, 413)


def test_whole_replies_share_a_budget_that_no_key_can_fill(start, triton, cleanup):
    http = start(triton.address, keys=KEYS, max_buffered_mb=40)
    http.headers.update(as_key("ann"))
    text, megabytes = sentences(30), partial(metric, http, "buffered_bytes")
    whole = {"response_format": "wav", "stream": False, "duration": 190}  # 8.7 MB
    held = []
    for key in ("ann", "ann", "ann", "bob"):
        if key == "bob":
            assert "30 MB for one key" in refusal(speak(http, text, **whole), 429)
        triton.before = lambda call: call.options.steps == 3 and call.ended.wait()
        held.append(post_by_hand(http, json.dumps({"input": text, "steps": 3, **whole}), key=key))
        wait_for(lambda: megabytes() == pytest.approx(len(held) * 190 * 48_000, rel=0.01), "the reservation")
    http.headers.update(as_key("bob"))
    assert "limit of 40 MB" in refusal(speak(http, text, **whole), 429)
    assert "limit of 40 MB" in refusal(speak(http, reference_audio="A" * 9_000_000, reference_text="A."), 429)
    assert "limit is 30" in refusal(speak(http, text, **whole | {"sample_rate": 48_000, "duration": 400}), 400)
    assert speak(http, stream=False).status_code == speak(http, text, duration=190).status_code == 200
    for connection in held:
        connection.close()
    wait_for(lambda: megabytes() == 0, "the budget to be freed")
    response = speak(http, text, **whole)
    assert int(response.headers["content-length"]) == len(response.content)
    assert seconds(response.content, "wav") == pytest.approx(190, abs=0.2)
    wait_for(lambda: megabytes() == 0, "the budget to be freed")


def test_a_whole_reply_of_numbers_is_measured_before_any_is_spoken(start, triton):
    http = start(triton.address, max_buffered_mb=3)
    assert "the limit is 3" in refusal(speak(http, "Then 777,777,777,777. " * 20, stream=False), 400)
    assert "7,200 s" in refusal(speak(http, "987654321 " * 2_000, stream=False, speed=0.25), 400)
    assert not triton.calls


@pytest.fixture
def planning(monkeypatch):
    """Counts the sentences that start with "Slow", and holds each until `go` is set."""
    read, go, follow = Counter(), threading.Event(), Normaliser.follow

    def held(sentence):
        if isinstance(sentence, Sentence) and sentence.written.startswith("Slow"):
            read["sentences"] += 1
            assert go.wait(60)
        return sentence

    monkeypatch.setattr(Normaliser, "follow", lambda *given: map(held, follow(*given)))
    yield read, go
    go.set()


@pytest.mark.parametrize("keys", [KEYS, Keys()], ids=["keys", "no keys"])
def test_long_plans_delay_no_short_request_and_stop_at_a_hang_up(start, triton, planning, keys):
    http, (read, go) = start(triton.address, keys=keys), planning
    http.headers.update(as_key("bob"))
    body = json.dumps({"input": "Slow work is never done in a day, as they say. " * 400, "duration": 1_300})
    callers = [post_by_hand(http, body, key="ann") for _ in range(32)]
    wait_for(lambda: read["sentences"], "the planning")
    assert speak(http).status_code == speak(http, duration=1).status_code == http.get(VOICES).status_code == 200
    for caller in callers:
        caller.close()
    wait_for(lambda: metric(http, "requests_total", route=SPEECH, status="499") == 32, "the hang-ups")
    assert read["sentences"] == 1
    go.set()
    http.headers.update(as_key("ann"))
    assert speak(http, sentences(5), duration=30).status_code == 200  # in the same lane, so behind all of them
    assert read["sentences"] < 10


def test_a_streams_later_chunks_are_planned_off_the_threads_that_serve_others(http, planning):
    read, go = planning
    with post_by_hand(http, json.dumps({"input": f"{sentences(20)}Slow work.", "response_format": "mp3"})):
        wait_for(lambda: read["sentences"], "the last sentence")
        assert speak(http).status_code == 200
        go.set()


def test_a_streams_later_chunks_wait_until_its_first_audio_has_been_sent(http, triton, monkeypatch):
    encoding, go, write = threading.Event(), threading.Event(), Encoder.write

    def held(*given, **named):
        encoding.set()
        assert go.wait(60)
        return write(*given, **named)

    def own_calls():
        """A chunk of a stream that an earlier test hung up on may still reach the shared Triton."""
        return sum(call.options.steps == 5 for call in triton.calls)

    monkeypatch.setattr(Encoder, "write", held)
    with ThreadPoolExecutor() as threads:
        speech = threads.submit(speak, http, sentences(5), steps=5)
        assert encoding.wait(60)
        time.sleep(0.2)
        calls = own_calls()
        go.set()
    assert speech.result().is_success
    assert calls == 1 < own_calls()


def test_no_lane_runs_wider_than_its_width_and_nothing_is_lost():
    chance, lock, running, widest = random.Random(1), threading.Lock(), Counter(), Counter()

    def work(queue, index):
        with lock:
            running[queue] += 1
            widest[queue] = max(widest[queue], running[queue])
        threading.Event().wait(0.001)
        with lock:
            running[queue] -= 1
        return 1 / (index % 50)

    async def run_all():
        queues = [(chance.choice("ab"), chance.choice(list(WIDTHS))) for _ in range(600)]
        with closing(Lanes()) as lanes:
            runs = (lanes.run(*queue, work, queue, index) for index, queue in enumerate(queues))
            return await asyncio.gather(*runs, return_exceptions=True)

    failed = [isinstance(each, ZeroDivisionError) for each in asyncio.run(run_all())]
    assert failed == [index % 50 == 0 for index in range(600)]
    assert all(count <= WIDTHS[lane] for (_, lane), count in widest.items()) and max(widest.values()) > 1


def test_cancelled_work_keeps_its_place_if_it_has_begun_and_is_dropped_if_not():
    begun, go, done = threading.Event(), threading.Event(), []

    def slow():
        begun.set()
        go.wait(60)
        done.append("begun")

    async def cancel_two_of_three():
        with closing(Lanes()) as lanes:
            works = slow, partial(done.append, "waiting"), partial(done.append, "kept")
            *cancelled, kept = (asyncio.create_task(lanes.run("ann", "long", work)) for work in works)
            await asyncio.to_thread(begun.wait, 60)
            for task in cancelled:
                task.cancel()
            await asyncio.wait([kept], timeout=0.1)
            go.set()
            await kept

    asyncio.run(cancel_two_of_three())
    assert done == ["begun", "kept"]


def test_a_keys_planners_work_one_at_a_time_and_the_least_served_first(monkeypatch):
    monkeypatch.setattr(turns, "LEASE_SECONDS", 60)
    shared, order, working = turns.Turns(), [], threading.Lock()

    def plan(name, slices):
        planner = turns.Planner(shared)

        def work():
            for _ in range(slices):
                assert working.acquire(blocking=False)
                order.append(name)
                end = time.thread_time() + turns.SLICE_SECONDS
                while time.thread_time() < end:
                    pass
                working.release()
                planner.between()

        planner.run(work)

    shared.take(0)
    with ThreadPoolExecutor(4) as threads:
        plans = [threads.submit(plan, name, 2 if name == "short" else 12) for name in ("a", "b", "c", "short")]
        wait_for(lambda: len(shared._waiting) == 4, "all of them")
        shared.give(0)
    assert [each.result() for each in plans] == [None] * 4
    assert set(order[:4]) == {"a", "b", "c", "short"} and "short" not in order[-12:]


def test_a_key_rests_for_as_long_as_it_has_planned_once_its_burst_is_spent(monkeypatch):
    now, rests, shared = 100.0, [], turns.Turns()
    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: now))
    for spent in (0.01, 0.04, 0.1, 0.1, 5.0):
        now += spent
        shared.give(spent)
        rests.append(max(0.0, shared._free_at - now))
        now += rests[-1]
    assert rests == pytest.approx([0, 0, 0.1, 0.1, turns.LEASE_SECONDS])
