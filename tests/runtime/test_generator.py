"""Continuous batching, on the plain decoder with a small seeded model."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from f5serve.core.errors import InputError, NonFiniteError, OutOfMemoryError, UnavailableError
from f5serve.engine.decoder.base import PIECE, Outputs, Slots, cache_pages
from f5serve.engine.decoder.eager import EagerDecoder
from f5serve.nn.sampling import TokenTask
from f5serve.runtime.generator import BULK_TURN, Generator
from tests.support.decoders import QWEN2, RULE, drain, edited, generate_alone, seeded_model, seeded_task

MODEL = seeded_model(replace(QWEN2, depth=1), replace(RULE, stops=range(100, 120)))


class Watched(EagerDecoder):
    """If `late`, its outputs must be waited for, as a GPU's are."""

    def __init__(self, model=MODEL, slots=4, pages=8, late=False):
        super().__init__(model, torch.device("cpu"), Slots(slots, pages))
        self.late, self.started, self.steps = late, [], []

    def start(self, task):
        self.started.append(task.seed)
        return super().start(task)

    def step(self, feeds):
        self.steps.append(feeds)
        return Outputs(super().step(feeds).tokens, SimpleNamespace(synchronize=lambda: None) if self.late else None)


def opened(**choices):
    return Generator(Watched(**choices), lambda: None)


def alone(task):
    return generate_alone(Watched(), task)


either_way = pytest.mark.parametrize("late", [False, True], ids=["at once", "a step late"])


@either_way
def test_tasks_that_come_stop_and_are_cancelled_at_random_get_the_tokens_that_they_get_alone(late):
    rng, generator, jobs = random.Random(late), opened(pages=5, late=late), []
    for seed in range(24):
        task, heard = seeded_task(rng.choice([1, 7, 130, 270]), rng.randint(1, 8), seed, least=rng.randrange(4)), []
        future = generator.generate(task, on_tokens=heard.append, due_in=rng.random(), bulk=rng.random() < 0.3)
        jobs.append((task, heard, future))
        for _ in range(rng.randrange(3)):
            generator.step()
        if rng.random() < 0.3:
            rng.choice(jobs[-4:])[2].cancel()
    drain(generator)
    for task, heard, future in jobs:
        outputs = alone(task)
        assert heard == [outputs[: count + 1] for count in range(len(heard))]
        assert future.cancelled() or (future.result(0) == outputs and len(heard) == len(outputs))
        assert min(task.least, task.most) <= len(outputs) <= task.most
        assert not set(outputs) & set(MODEL.sampling.stops)
    endings = {"cancelled" if future.cancelled() else len(heard) == task.most for task, heard, future in jobs}
    assert endings == {"cancelled", True, False}
    assert not generator.decoder.slots.held
    assert not generator.decoder._sequences


def test_the_seed_decides_the_tokens():
    task = seeded_task(5, 8)
    assert alone(task) == alone(task) != alone(replace(task, seed=1))


def test_the_next_step_is_launched_before_one_is_read_but_none_past_the_most():
    generator, launched = opened(late=True), []
    generator.generate(seeded_task(5, 3), on_tokens=lambda _: launched.append(len(generator.decoder.steps)))
    drain(generator)
    assert launched == [2, 3, 3]


@either_way
def test_a_cancelled_task_runs_no_further_step_and_its_slot_goes_to_the_next(late):
    generator = opened(slots=1, late=late)
    first, waiting, last = (generator.generate(seeded_task(5, 4, seed)) for seed in range(3))
    generator.step()
    first.cancel()
    waiting.cancel()
    drain(generator)
    assert generator.decoder.started == [0, 2]
    assert len(generator.decoder.steps) == 1 + 4
    assert last.result(0) == alone(seeded_task(5, 4, 2))


def test_a_long_prompt_is_read_in_pieces_while_others_go_on_writing():
    generator = opened()
    generator.generate(seeded_task(5, 5))
    generator.generate(seeded_task(2 * PIECE + 9, 1))
    drain(generator)
    rows = [[feed.stop - feed.start for feed in feeds] for feeds in generator.decoder.steps]
    assert rows == [[5], [1, PIECE], [1, PIECE], [1, 9], [1]]


def test_tasks_start_by_deadline_and_live_before_bulk_which_still_gets_its_turn():
    generator = opened(slots=1)
    for seed in (100, 101):
        generator.generate(seeded_task(1, 1, seed), due_in=-9, bulk=True)
    for seed in reversed(range(10)):
        generator.generate(seeded_task(1, 1, seed), due_in=10 * seed)
    drain(generator)
    assert generator.decoder.started == [*range(BULK_TURN - 1), 100, *range(BULK_TURN - 1, 10), 101]


def test_small_tasks_do_not_pass_one_that_waits_for_pages():
    generator = opened(pages=2)
    for seed, prompt in enumerate([5, 200, 5]):
        generator.generate(seeded_task(prompt, 2, seed))
    drain(generator)
    assert generator.decoder.started == [0, 1, 2]
    assert {len(feeds) for feeds in generator.decoder.steps} == {1}


@pytest.mark.parametrize("limit", [{"slots": 4, "pages": 16}, {"slots": 16, "pages": 4}])
def test_bulk_work_leaves_room_for_live_work_to_start_at_once(limit):
    generator = opened(**limit)
    for seed in range(6):
        generator.generate(seeded_task(2, 9, seed), bulk=True)
    generator.step()
    generator.generate(seeded_task(2, 9, 100))
    generator.step()
    assert generator.decoder.started == [0, 1, 2, 100]


def test_it_is_urgent_until_the_listener_has_enough_or_the_task_ends():
    generator, states = opened(), []
    generator.generate(seeded_task(2, 4))
    assert not generator.urgent
    generator.generate(seeded_task(2, 4), urgent=2, on_tokens=lambda _: states.append(generator.urgent))
    generator.generate(seeded_task(2, 4), urgent=9).cancel()
    assert generator.urgent
    drain(generator)
    assert states == [True, False, False, False]
    generator.generate(seeded_task(2, 1), urgent=9)
    drain(generator)
    assert not generator.urgent


@pytest.mark.parametrize(
    ("pages", "task", "message"),
    [
        (2, seeded_task(200, 57), "200 tokens and up to 57 more .* the limit is 256"),
        (99, seeded_task(97, 4_000), "the limit is 4,096"),
        (2, TokenTask((), 0, 5, 0), "needs a prompt"),
        (2, TokenTask((1,), 0, 0, 0), "at least one token"),
        (2, TokenTask((1, 200), 0, 5, 0), "0 to 199"),
        (2, TokenTask((-1,), 0, 5, 0), "0 to 199"),
    ],
)
def test_a_task_that_could_never_run_is_refused_at_once(pages, task, message):
    generator = opened(pages=pages)
    with pytest.raises(InputError, match=message):
        generator.generate(task)
    assert not generator.busy


def test_a_bulk_task_that_needs_the_whole_cache_runs():
    generator = opened(pages=1)
    future = generator.generate(seeded_task(126, 2), bulk=True)
    drain(generator)
    assert len(future.result(0)) == 2


def test_the_cache_is_bounded_by_memory(monkeypatch):
    stock, gpu = replace(QWEN2, depth=24, head_dim=64), torch.device("cuda")
    for gigabytes, megabytes in (80, 1_536), (12, 768):
        properties = SimpleNamespace(total_memory=gigabytes << 30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, properties=properties: properties)
        assert cache_pages(stock, torch.float16, gpu, slots=128) * 128 * 12_288 == megabytes << 20


@either_way
def test_a_result_that_is_not_finite_or_a_callback_that_raises_fails_its_task_alone(late):
    model = edited(MODEL, lambda weights, _: weights["embed_tokens.weight"][3].fill_(torch.inf))
    generator, sound = opened(model=model, late=late), TokenTask((1, 2), 4, 4, 0)
    broken = generator.generate(TokenTask((1, 3), 4, 4, 0))
    raising = generator.generate(sound, on_tokens=lambda outputs: outputs[9])
    neighbour = generator.generate(sound)
    drain(generator)
    assert isinstance(broken.exception(0), NonFiniteError)
    assert isinstance(raising.exception(0), IndexError)
    assert neighbour.result(0) == alone(sound)


@pytest.mark.parametrize("method", ["start", "step"])
def test_running_out_of_memory_fails_only_the_newest_task(method, monkeypatch):
    generator, task = opened(), seeded_task(5, 4)
    older = generator.generate(task)
    generator.step()

    def once(_):
        monkeypatch.undo()
        raise torch.OutOfMemoryError

    monkeypatch.setattr(generator.decoder, method, once)
    newer = generator.generate(task)
    drain(generator)
    assert isinstance(newer.exception(0), OutOfMemoryError)
    assert older.result(0) == alone(task)
    assert not generator.decoder.slots.held


def test_closing_fails_running_waiting_and_later_tasks():
    generator, error = opened(slots=1), UnavailableError("closed")
    futures = [generator.generate(seeded_task(5, 4)) for _ in range(2)]
    generator.step()
    generator.close(error)
    futures.append(generator.generate(seeded_task(5, 4)))
    assert [future.exception(0) for future in futures] == [error] * 3


def test_a_thread_that_sleeps_until_it_is_woken_serves_tasks_from_many_others():
    woken = threading.Semaphore(0)
    generator, tasks = Generator(Watched(late=True), woken.release), [seeded_task(3, 3, seed) for seed in range(12)]

    def serve():
        while len(generator.decoder.started) < len(tasks):
            assert woken.acquire(timeout=60)
            drain(generator)

    with ThreadPoolExecutor(5) as pool:
        serving = pool.submit(serve)
        assert list(pool.map(lambda task: generator.generate(task).result(60), tasks)) == list(map(alone, tasks))
        serving.result()
