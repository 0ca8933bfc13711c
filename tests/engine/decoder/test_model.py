"""The plain decoder, with its cache and without, against transformers' Qwen2 and Llama."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from f5serve.engine.decoder import eager
from f5serve.engine.decoder.eager import EagerDecoder
from f5serve.engine.decoder.parity import trace
from f5serve.nn import decoder
from f5serve.nn.decoder import Decoder
from f5serve.nn.sampling import TokenTask
from f5serve.runtime.generator import Generator
from tests.engine.decoder.doubles import CPU
from tests.support.decoders import (
    LLAMA,
    QWEN2,
    drain,
    generate_alone,
    seeded_model,
    seeded_task,
    trained_model,
    transformers_logits,
)

pytestmark = pytest.mark.slow

BOUND = 1e-4
IDS = seeded_task(40, 1).prompt
SPECS = pytest.mark.parametrize("spec", [QWEN2, LLAMA], ids=["qwen2", "llama"])


@cache
def expected(spec):
    return transformers_logits(seeded_model(spec), IDS)


def error(spec, **switches):
    model = replace(seeded_model(spec), spec=replace(spec, **switches))
    return (Decoder(model, CPU).logits(torch.tensor(IDS)) - expected(spec)).abs().max()


@SPECS
def test_it_matches_transformers(spec):
    assert error(spec) < BOUND


@SPECS
@pytest.mark.parametrize("tile", [eager.CPU_TILE, eager.GPU_TILE])
def test_so_do_cached_steps_after_prompts_of_one_token_and_of_several_pieces(spec, tile, monkeypatch):
    monkeypatch.setattr(eager, "CPU_TILE", tile)
    model = seeded_model(spec)
    for found in trace(EagerDecoder(model, CPU), [seeded_task(length, 4, length) for length in (1, 9, 257, 300)]):
        ids = [*found.task.prompt, *(spec.first_output + output for output in found.outputs[:-1])]
        assert (torch.stack(found.logits) - transformers_logits(model, ids)[-4:]).abs().max() < BOUND


@pytest.mark.parametrize(
    ("spec", "switch"),
    [
        (QWEN2, {"rope_base": 1e4}),
        (QWEN2, {"eps": 1e-5}),
        (QWEN2, {"qkv_bias": False}),
        (LLAMA, {"rope_base": 1e6}),
        (LLAMA, {"eps": 1e-6}),
        (LLAMA, {"head_bias": False}),
    ],
)
def test_a_wrong_switch_fails_the_comparison(spec, switch):
    assert error(spec, **switch) > 100 * BOUND


def rotate_neighbours(heads, cos, sin, real=decoder.rotate):
    return real(torch.cat([heads[..., ::2], heads[..., 1::2]], dim=-1), cos, sin)


def group_in_turn(queries, keys, values, real=decoder.causal_attention):
    group = queries.shape[1] // keys.shape[1]
    return real(queries, keys.repeat(1, group, 1), values.repeat(1, group, 1))


@SPECS
@pytest.mark.parametrize(("name", "wrong"), [("rotate", rotate_neighbours), ("causal_attention", group_in_turn)])
def test_so_does_another_style_of_rotation_or_of_grouping(spec, name, wrong, monkeypatch):
    monkeypatch.setattr(decoder, name, wrong)
    assert error(spec) > 100 * BOUND


def test_a_trained_model_writes_transformers_greedy_tokens_alone_and_in_a_changing_batch():
    model, oracle, tokenizer = trained_model()
    texts = {"The capital of France is": 4, "one, two, three, four,": 6, "def add(a, b):\n   ": 3}
    tasks = [TokenTask(tuple(tokenizer.encode(text)), 0, most, seed=0) for text, most in texts.items()]
    engine = EagerDecoder(model, CPU)
    generator, futures = Generator(engine, lambda: None), []
    for task in tasks:
        futures.append(generator.generate(task))
        generator.step()
    drain(generator)
    for task, future in zip(tasks, futures, strict=True):
        with torch.inference_mode():  # each token is the likeliest after those before it
            logits = oracle(torch.tensor([[*task.prompt, *future.result()[:-1]]]), use_cache=False).logits
        assert future.result() == logits[0, -task.most :].argmax(dim=1).tolist()
    assert generate_alone(engine, tasks[1]) == futures[1].result()
    assert tokenizer.decode(futures[1].result()) == " five, six, seven,"
    wrong = replace(model, spec=replace(model.spec, rope_base=10.0))
    assert generate_alone(EagerDecoder(wrong, CPU), replace(tasks[1], most=3)) != futures[1].result()[:3]
