"""A chunk in parts, from one Triton and over several."""

import random
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from queue import Queue

import numpy as np
import pytest

from f5serve.client import protocol
from f5serve.client.balancer import Balancer
from f5serve.client.grpc import GrpcClient
from f5serve.client.parts import Part, PartReader, Resumption
from f5serve.core.chunk import Chunk
from f5serve.core.errors import BusyError, EngineDeadError, SynthesisError, UnavailableError
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from tests.support.scripted_triton import PATIENCE, refuse, scripted_triton
from tests.support.servers import wait_for

SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, 1_000).astype(np.float32)


def chunk(on_part):
    return Chunk("Hello.", Options(seed=1), stream="stream", first=True, on_part=on_part)


def in_parts(*ends, sound=SOUND, then=None):
    """An answer. With `then`, that is raised in place of its last part."""

    def answer(call):
        *parts, last = np.split(sound, ends)
        yield from parts
        if then:
            raise then
        yield last

    return answer


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def client_of(stack):
    def client_of(answer, streams=True):
        triton = stack.enter_context(scripted_triton(answer, streams_in_chunk=streams))
        return stack.enter_context(closing(GrpcClient(triton.address))), triton

    return client_of


@pytest.fixture
def balancer_of(stack):
    """Its replicas are tried in the order of their answers."""

    def balancer_of(*answers, streams=(True, True)):
        tritons = [
            stack.enter_context(scripted_triton(answer, streams_in_chunk=each))
            for answer, each in zip(answers, streams, strict=False)
        ]
        balancer = stack.enter_context(closing(Balancer([triton.address for triton in tritons])))
        assert balancer.ready()
        return balancer, *tritons

    return balancer_of


def test_each_part_is_passed_on_as_it_comes_and_the_clip_is_sent_once(client_of, clip):
    heard, go_on = Queue(), threading.Semaphore(0)

    def answer(call):
        for part in np.split(SOUND, [100, 400]):
            yield part
            assert go_on.acquire(timeout=PATIENCE)

    client, triton = client_of(answer)
    audio = client.synthesize(clip, chunk(heard.put))
    for part in np.split(SOUND, [100, 400]):
        assert np.array_equal(heard.get(timeout=PATIENCE), part) and not audio.done()
        go_on.release()
    assert np.array_equal(audio.result(PATIENCE), SOUND) and audio.result().flags.writeable
    assert (len(triton.calls), triton.cancellations) == (1, [])


def test_a_server_without_the_output_answers_whole(client_of, clip):
    client, _ = client_of(in_parts(100), streams=False)
    assert np.array_equal(client.synthesize(clip, chunk((heard := []).append)).result(PATIENCE), SOUND)
    assert not heard


@pytest.mark.parametrize("parts", [0, 1, 2])
def test_cancelling_reaches_the_server_after_any_part(client_of, clip, parts):
    def answer(call):
        yield from [SOUND] * parts
        call.ended.wait(PATIENCE)
        yield SOUND

    client, triton = client_of(answer)
    audio = client.synthesize(clip, chunk((heard := []).append))
    wait_for(lambda: triton.calls and len(heard) == parts, "the parts")
    assert audio.cancel() and triton.calls[0].ended.wait(PATIENCE)
    assert len(triton.cancellations) == 1


def test_a_listener_that_raises_fails_its_chunk_and_frees_the_server(client_of, clip):
    client, triton = client_of(in_parts(100, 400))
    assert isinstance(client.synthesize(clip, chunk(lambda part: 1 / 0)).exception(PATIENCE), ZeroDivisionError)
    wait_for(lambda: triton.cancellations, "the cancellation")


def test_a_chunk_that_is_refused_is_not_also_cancelled(client_of, clip):
    client, triton = client_of(refuse(BusyError("full")))
    assert isinstance(client.synthesize(clip, chunk(print)).exception(PATIENCE), BusyError)
    client.close()
    assert not triton.cancellations


def test_a_reader_takes_any_number_of_parts_and_none_once_it_is_cancelled():
    left = iter(range(5_000, -1, -1))
    reader = PartReader(resolved(Part(SOUND[:1], True)), lambda: resolved(Part(SOUND[:1], next(left) > 0)), len)
    assert len(reader.audio.result(0)) == 5_002
    reader = PartReader(first := Future(), pytest.fail, pytest.fail)
    reader.audio.cancel()
    first.set_result(Part(SOUND, True))


def test_follow_ups_stay_with_the_replica_that_took_the_chunk(balancer_of, clip):
    balancer, first, second = balancer_of(in_parts(100, 400), in_parts(100, 400))
    heard = [[] for _ in range(4)]
    for audio, parts in [(balancer.synthesize(clip, chunk(each.append)), each) for each in heard]:
        assert np.array_equal(audio.result(PATIENCE), SOUND) and list(map(len, parts)) == [100, 300, 600]
    assert first.calls and second.calls and len(first.calls) + len(second.calls) == 4


@pytest.mark.parametrize("error", [UnavailableError("gone"), EngineDeadError("dead"), BusyError("full")])
@pytest.mark.parametrize("streams", [True, False])
def test_a_chunk_that_fails_midway_goes_on_elsewhere_with_no_sample_twice(balancer_of, clip, error, streams):
    nearly = SOUND + np.float32(1e-3)
    answers = in_parts(100, 400, then=error), in_parts(250, 700, sound=nearly)
    balancer, _, second = balancer_of(*answers, streams=(True, streams))
    assert np.array_equal(balancer.synthesize(clip, chunk((heard := []).append)).result(PATIENCE), nearly)
    assert np.array_equal(np.concatenate(heard), np.concatenate([SOUND[:400], nearly[400 : 1_000 if streams else 0]]))
    sent = second.calls[0].parameters  # as a later chunk, which a full or draining replica still takes
    assert (sent["chunk_index"], sent["opening"], sent[protocol.PRIORITY]) == (1, False, protocol.LATER_PRIORITY)


@pytest.mark.parametrize("other", [SOUND[::-1], SOUND[:300]], ids=["other", "shorter"])
@pytest.mark.parametrize("streams", [True, False])
def test_a_chunk_that_comes_out_differently_the_second_time_fails(balancer_of, clip, other, streams):
    answers = in_parts(100, 400, then=UnavailableError("gone")), in_parts(250, sound=other)
    balancer, *_ = balancer_of(*answers, streams=(True, streams))
    with pytest.raises(SynthesisError, match="came out differently"):
        balancer.synthesize(clip, chunk((heard := []).append)).result(PATIENCE)
    assert np.array_equal(np.concatenate(heard), SOUND[:400])


def test_however_often_a_chunk_is_begun_again_each_sample_is_passed_on_once():
    rng = random.Random(1)
    for _ in range(200):
        parts, furthest = Resumption((heard := []).append), 0
        for _ in range(rng.randint(1, 5)):
            parts.restart()
            ends = sorted(rng.choices(range(1, len(SOUND)), k=rng.randint(1, 4)))
            for part in np.split(SOUND, ends)[:-1]:
                parts.add(part)
            furthest = max(furthest, ends[-1])
        parts.check(SOUND)
        assert np.array_equal(np.concatenate(heard), SOUND[:furthest])
