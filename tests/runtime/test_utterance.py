"""A language model's failures, and a stream's hops, with each stage finished by hand in any order."""

import random
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
import torch

from f5serve.core.errors import LanguageModelError, NonFiniteError
from f5serve.core.futures import resolved
from f5serve.families.base import FlowTask, TokenPlan
from f5serve.nn.sampling import TokenTask
from f5serve.runtime.utterance import ATTEMPTS, Hops, speech_tokens

PROMPT, HELD_BACK, SILENCE = 264, 8, 0


def plan(least=10, most=400):
    def flow_task(tokens):
        return FlowTask(torch.zeros(PROMPT, 1), PROMPT, PROMPT + 2 * len(tokens), (0.0, 1.0), (1.0,), 0, list(tokens))

    return TokenPlan(TokenTask((1,), least, most, 7), lambda made: [t for t in made if t != SILENCE], flow_task, 2, 3)


class Stages:
    """A frame's mel and its one sample are both the number of its token."""

    def __init__(self, *attempts, **changes):
        self.attempts, self.waiting, self.hops, self.parts = list(attempts), [], [], []
        own = replace(plan(), **changes)
        self.audio = Hops(own, PROMPT, 50, HELD_BACK, self.solve, self.vocode, self.parts.append).run(self.generate)

    def generate(self, task, *, on_tokens, urgent):
        future, outputs, self.urgent = Future(), self.attempts.pop(0), urgent

        def write(count):
            on_tokens(outputs[:count])
            if count < len(outputs):
                self.waiting.append((future, lambda: write(count + 1)))
            elif not future.done():
                future.set_result(outputs)

        self.waiting.append((future, lambda: write(1)))
        return future

    def solve(self, task, last):
        assert task.streamed
        self.hops.append((task.frames, len(task.conditions), last))
        mel = torch.tensor(task.conditions).repeat_interleave(2)[: task.frames - PROMPT, None]
        return self.later(torch.cat([task.prompt, mel]))

    def vocode(self, mel, start, end):
        return self.later(mel[start:end, 0].numpy())

    def later(self, result):
        future = Future()
        self.waiting.append((future, lambda: future.set_result(result)))
        return future

    def run(self, chance, until=lambda: False):
        while self.waiting and not until():
            future, finish = self.waiting.pop(chance.randrange(len(self.waiting)))
            if not future.done():
                finish()


def speech(count):
    return list(range(1, count + 1))


@pytest.mark.parametrize("count", [11, 18, 20, 21, 22, 46, 160, 399])
def test_the_hops_and_the_audio_are_the_same_in_whatever_order_stages_finish(count):
    made, runs = [each for token in speech(count) for each in [token] + [SILENCE] * (token == 5 and count < 399)], []
    for seed in range(8):
        stages = Stages(made)
        stages.run(random.Random(seed))
        audio = stages.audio.result(0)
        assert audio.tolist() == np.repeat(speech(count), 2).tolist()
        sent = np.concatenate([[], *stages.parts])
        assert len(sent) < len(audio) and np.array_equal(sent, audio[: len(sent)])
        runs.append((stages.hops, [len(part) for part in stages.parts]))
    assert all(run == runs[0] for run in runs)


def test_hops_end_on_blocks_counted_from_the_clips_start_and_wait_for_three_more_tokens():
    stages = Stages(speech(160))
    stages.run(random.Random(0))
    assert stages.hops == [(300, 21, False), (350, 46, False), (450, 96, False), (584, 160, True)]
    assert stages.urgent == 21 and [len(part) for part in stages.parts] == [28, 50, 100]


def test_a_plan_may_have_its_own_hops_whose_last_size_repeats():
    stages = Stages(speech(399), hop_blocks=(1, 6))
    stages.run(random.Random(0))
    assert [frames for frames, _, _ in stages.hops] == [300, 350, 650, 950, 1_062]
    assert stages.audio.result(0).tolist() == np.repeat(speech(399), 2).tolist()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("ending", ["cancel", "failure"])
def test_an_ending_at_any_moment_reaches_every_stage(ending, seed):
    stages, chance = Stages(speech(160)), random.Random(seed)
    stages.run(chance, until=lambda: chance.random() < 0.02 or len(stages.hops) == 4)
    if ending == "cancel":
        stages.audio.cancel()
    else:
        chance.choice(stages.waiting)[0].set_exception(NonFiniteError("planted"))
        assert str(stages.audio.exception(0)) == "planted"
    assert stages.waiting and all(future.done() for future, _ in stages.waiting)


def test_a_stream_tries_again_only_while_none_of_it_can_have_been_heard():
    stages = Stages([99] * 10, speech(30))
    stages.run(random.Random(0))
    assert stages.audio.result(0).tolist() == np.repeat(speech(30), 2).tolist()
    stages = Stages(speech(400), speech(30))
    stages.run(random.Random(0))
    with pytest.raises(
        LanguageModelError, match=r"did not stop within 400 speech tokens, the limit for this text\. Try"
    ):
        stages.audio.result(0)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (speech(400), "did not stop within 400 speech tokens"),
        (speech(10), "stopped after 10 speech tokens, too few"),
        ([SILENCE] * 80, "stopped after 0 speech tokens, too few"),
    ],
)
def test_a_model_that_never_stops_or_says_nothing_is_tried_again_and_then_fails(outputs, message):
    seeds, answers = [], [outputs, speech(50), *[outputs] * ATTEMPTS]

    def generate(task):
        seeds.append(task.seed)
        return resolved(answers.pop(0))

    assert speech_tokens(plan(), generate).result(0) == speech(50)
    with pytest.raises(LanguageModelError, match=f"{message}.*last of {ATTEMPTS} attempts"):
        speech_tokens(plan(), generate).result(0)
    assert seeds[:2] == seeds[2:4] and seeds[0] == 7 and len(set(seeds)) == ATTEMPTS


def test_a_fixed_length_is_no_failure():
    assert speech_tokens(plan(160, 160), lambda task: resolved(speech(160))).result(0) == speech(160)
