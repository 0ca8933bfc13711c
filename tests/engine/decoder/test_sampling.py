"""The sampling rule, against a direct statement of it."""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import accumulate

import pytest
import torch

from f5serve.nn.sampling import Sampling, TokenTask, choose

RULE = Sampling(top_k=5, top_p=0.8, window=4, repeats=1, stops=range(17, 20))


def stated(logits, outputs, least, draws, bans):
    def draw(tokens, uniform):
        sums = list(accumulate(weights[token] for token in tokens))
        return next(token for token, running in zip(tokens, sums, strict=True) if running > uniform * sums[-1])

    weights = {token: math.exp(logit) for token, logit in enumerate(logits) if token < 17 or len(outputs) >= least}
    nucleus = []
    for token in sorted(weights, key=lambda token: -weights[token]):
        if len(nucleus) < 5 and sum(weights[each] for each in nucleus) < 0.8 * sum(weights.values()):
            nucleus.append(token)
    first = draw(nucleus, draws[0])
    return (
        draw([token for token in weights if token != first or not bans], draws[1]) if first in outputs[-4:] else first
    )


def mismatches(rule, *, bans=True):
    rng, count = random.Random(0), 0
    for _ in range(300):
        spread = rng.choice([0.3, 2, 8])
        logits = [round(4 * rng.gauss(0, spread)) / 4 for _ in range(20)]  # with ties
        case = rng.choices(range(17), k=rng.randrange(9)), rng.randrange(9), (rng.random(), rng.random())
        count += choose(torch.tensor(logits), *case, rule) != stated(logits, *case, bans)
    return count


def test_it_follows_the_rule():
    assert mismatches(RULE) == 0
    assert mismatches(replace(RULE, bans=False), bans=False) == 0


@pytest.mark.parametrize(
    "switch",
    [
        {"top_k": 6},
        {"top_p": 0.9},
        {"window": 5},
        {"window": 0},
        {"repeats": 2},
        {"stops": range(17, 18)},
        {"bans": False},
    ],
)
def test_a_wrong_switch_fails_the_comparison(switch):
    assert mismatches(replace(RULE, **switch)) > 0


def test_a_seeds_draws_give_each_token_of_the_nucleus_its_share():
    logits = torch.tensor([0.05, 0.3, 0.45, 0.15, 0.05]).log()
    counts = Counter(choose(logits, [], 0, draws, RULE) for draws in TokenTask((0,), 0, 900, 1).draws().tolist())
    assert counts == pytest.approx({2: 450, 1: 300, 3: 150}, abs=45)


@pytest.mark.parametrize("uniform", [0.0, 1 - 2**-24])
def test_no_draw_reaches_a_masked_stop_or_the_banned_token_however_sure_the_model_is(uniform):
    logits = torch.zeros(20).index_fill(0, torch.tensor([0, 19]), 1e4)
    assert choose(logits, [0], 5, (uniform, uniform), RULE) == (16 if uniform else 1)
    assert choose(logits, [0], 5, (uniform, uniform), replace(RULE, stops=range(1, 20))) == 0  # nothing else is left
