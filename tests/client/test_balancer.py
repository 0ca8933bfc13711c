import socket
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from f5serve.client import balancer as balancing
from f5serve.client import replicas
from f5serve.client.balancer import Balancer
from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, InputError, LanguageModelError, OutOfMemoryError, UnavailableError
from f5serve.core.options import Options
from tests.support.scripted_triton import PATIENCE, hang, refuse, scripted_triton, seconds_of_sound
from tests.support.servers import wait_for


def speak(call):
    return [seconds_of_sound()]


def chunk(text="Hello.", index=0, seconds=1.0, steps=None):
    return Chunk(text, Options(seed=1, steps=steps), index, seconds, stream="stream", due_in=1.0)


@pytest.fixture
def over(monkeypatch):
    """A balancer over a scripted server for each answer, and then those servers."""
    monkeypatch.setattr(replicas, "WATCH_SECONDS", 0.05)
    with ExitStack() as stack:

        def over(*answers, names=None):
            tritons = [stack.enter_context(scripted_triton(answer)) for answer in answers]
            addresses = names(*tritons) if names else [triton.address for triton in tritons]
            balancer = stack.enter_context(closing(Balancer(addresses)))
            assert balancer.ready()
            return balancer, *tritons

        yield over


@pytest.mark.parametrize("heavy", ["seconds", "steps", "clip"])
def test_a_chunk_goes_to_the_replica_with_the_least_work_not_the_fewest_calls(over, clip, heavy):
    balancer, first, second = over(hang, hang)
    long_clip = replace(clip, samples=np.resize(clip.samples, 10 * clip.rate))
    heavier = {"seconds": {"seconds": 10.0}, "steps": {"steps": 128}}.get(heavy, {})
    balancer.synthesize(long_clip if heavy == "clip" else clip, chunk("d", **heavier))
    for text in "abc":
        balancer.synthesize(clip, chunk(text))
    first.wait_for_calls(1)
    second.wait_for_calls(3)
    assert sorted(call.text for call in second.calls) == ["a", "b", "c"]


def test_idle_replicas_take_turns(over, clip):
    balancer, first, second = over(speak, speak)
    for _ in range(6):
        balancer.synthesize(clip, chunk()).result(PATIENCE)
    assert (len(first.calls), len(second.calls)) == (3, 3)


def test_a_chunk_on_a_lost_replica_finishes_on_another_with_its_seed(over, clip):
    balancer, first, second = over(hang, speak)
    future = balancer.synthesize(clip, chunk(index=4))
    first.wait_for_calls(1)
    first.stop()
    assert len(future.result(PATIENCE)) == 24_000
    assert (second.calls[0].options.seed, second.calls[0].parameters["chunk_index"]) == (1, 4)


@pytest.mark.parametrize("kind", [BusyError, UnavailableError, OutOfMemoryError])
def test_a_replicas_own_trouble_is_retried_on_another(over, clip, kind):
    balancer, first, _ = over(refuse(kind("no")), speak)
    assert len(balancer.synthesize(clip, chunk()).result(PATIENCE)) == 24_000
    assert len(first.calls) == 1


@pytest.mark.parametrize(
    ("kind", "tries"), [(InputError, 1), (LanguageModelError, 1), (OutOfMemoryError, 2), (BusyError, 3)]
)
def test_what_fails_everywhere_is_tried_a_bounded_number_of_times(over, clip, kind, tries):
    balancer, *tritons = over(*[refuse(kind("the cause"))] * 3)
    with pytest.raises(kind, match="the cause"):
        balancer.synthesize(clip, chunk()).result(PATIENCE)
    assert sum(len(triton.calls) for triton in tritons) == tries


def test_a_later_chunk_waits_for_room_in_a_full_replica_but_not_for_ever(over, clip, monkeypatch):
    balancer, triton = over(refuse(BusyError("full")))
    later = balancer.synthesize(clip, chunk(index=1))
    triton.wait_for_calls(3)
    triton.answer = speak
    assert len(later.result(PATIENCE)) == 24_000

    monkeypatch.setattr(balancing, "BUSY_PATIENCE", 0.2)
    triton.answer = refuse(BusyError("full"))
    with pytest.raises(BusyError, match="full"):
        balancer.synthesize(clip, chunk(index=2)).result(PATIENCE)


def test_a_draining_replica_gets_no_new_work(over, clip):
    balancer, first, _ = over(speak, speak)
    first.ready = False
    wait_for(lambda: not balancer._replicas.by_preference()[-1].ready, "a probe")
    for _ in range(4):
        balancer.synthesize(clip, chunk()).result(PATIENCE)
    assert not first.calls


def test_a_stream_waits_for_a_restart_but_a_new_request_is_refused(over, clip, monkeypatch):
    monkeypatch.setattr(balancing, "ADMISSION_PATIENCE", 0.1)
    monkeypatch.setattr(balancing, "STREAM_PATIENCE", PATIENCE)
    balancer, triton = over(speak)
    triton.stop()
    later = balancer.synthesize(clip, chunk(index=1))
    with pytest.raises(UnavailableError, match=triton.address):
        balancer.synthesize(clip, chunk()).result(PATIENCE)
    assert not balancer.ready()
    triton.start(triton.port)
    assert len(later.result(PATIENCE)) == 24_000


def test_cancelling_reaches_the_replica_and_is_not_retried(over, clip):
    balancer, first, second = over(hang, speak)
    future = balancer.synthesize(clip, chunk())
    first.wait_for_calls(1)
    future.cancel()
    assert first.calls[0].ended.wait(PATIENCE / 2)
    balancer.synthesize(clip, chunk("next")).result(PATIENCE)
    assert [call.text for call in second.calls] == ["next"]


def test_what_was_cancelled_just_before_closing_is_cancelled_by_a_message(over, clip):
    balancer, triton = over(hang)
    futures = [balancer.synthesize(clip, chunk()) for _ in range(4)]
    triton.wait_for_calls(4)
    assert all(future.cancel() for future in futures)
    balancer.close()
    assert len(triton.cancellations) == 4


def test_closing_fails_what_is_in_flight(over, clip):
    balancer, triton = over(hang)
    future = balancer.synthesize(clip, chunk(index=1))
    triton.wait_for_calls(1)
    balancer.close()
    assert isinstance(future.exception(PATIENCE), UnavailableError)


def test_replicas_follow_the_addresses_behind_a_name(over, clip, monkeypatch):
    behind = []

    def resolve(host, port, **_):
        assert host == "tritons.test"
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", each.port)) for each in behind]

    def names(first, second):
        behind.append(first)
        return ["tritons.test"]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    balancer, first, second = over(hang, speak, names=names)
    held = balancer.synthesize(clip, chunk())
    first.wait_for_calls(1)
    behind[:] = [second]
    wait_for(lambda: balancer._replicas.by_preference()[0].client.address == second.address, "the new address")
    assert len(balancer.synthesize(clip, chunk()).result(PATIENCE)) == 24_000
    assert not held.done(), "a replica that leaves its name keeps the chunks that it holds"
