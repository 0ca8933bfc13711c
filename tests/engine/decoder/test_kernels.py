"""The fused decoder against the plain one. Without a GPU, a few small cases run in the interpreter."""

from dataclasses import replace

import pytest
import torch

from f5serve.engine.decoder.base import NOT_FINITE, Feed, Slots
from f5serve.engine.decoder.eager import EagerDecoder
from f5serve.engine.decoder.parity import MEDIAN, check_decoder, check_tasks, probe, trace
from f5serve.nn.decoder import Decoder
from f5serve.nn.sampling import Sampling, choose
from f5serve.runtime.generator import Generator
from tests.support.decoders import (
    LLAMA,
    QWEN2,
    RULE,
    drain,
    edited,
    generate_alone,
    hard_head,
    huge_key_biases,
    massive_activations,
    seeded_model,
    seeded_task,
    wide_values,
)

pytestmark = pytest.mark.slow

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
STOCK_WIDTH = replace(QWEN2, inputs=7_000, outputs=6_761, dim=896, heads=14, head_dim=64, ff_dim=4_864)
STOCK_RULE = replace(RULE, stops=range(6_561, 6_761))
GLM_WIDTH = replace(
    LLAMA, inputs=33_000, outputs=32_769, dim=2_048, heads=16, kv_heads=4, head_dim=128, ff_dim=6_144, head_bias=False
)
GLM_RULE = replace(RULE, stops=range(32_768, 32_769), bans=False)


def fused(model, precision="fp16", slots=None):
    """Its cache holds NaN, as earlier sequences may have left it. The interpreter has no bfloat16 GEMMs."""
    pytest.importorskip("triton")
    from f5serve.engine.decoder.fused import FusedDecoder

    assert FusedDecoder.fits(model.spec)
    engine = FusedDecoder(model, DEVICE, precision, slots or Slots(128, 160))
    engine._cache.fill_(torch.nan)
    return engine


def error(model, found):
    ids = torch.tensor([*found.task.prompt, *map(model.spec.input_for, found.outputs[:-1])])
    expected = Decoder(model, torch.device("cpu")).logits(ids)[-len(found.outputs) :]
    return (torch.stack(found.logits) - expected).norm() / expected.norm()


def test_it_passes_the_check_where_a_gemm_is_split_and_the_head_has_a_bias():
    model = seeded_model(replace(LLAMA, depth=1, ff_dim=704))
    report = check_tasks(fused(model), model, [probe(model.spec, 3, 2)], others=1)
    assert report.failure is None
    assert report.error < 5e-3


def test_a_sequence_goes_on_into_a_page_that_lies_elsewhere():
    model = seeded_model(replace(QWEN2, depth=1, kv_heads=1))
    [found] = trace(fused(model), [seeded_task(128, 3)])
    assert error(model, found) < 3e-3


def test_huge_key_biases_cost_little_precision_since_the_keys_are_centred(monkeypatch):
    model, task = edited(seeded_model(), huge_key_biases), seeded_task(6, 1)
    centred = error(model, trace(fused(model), [task])[0])
    monkeypatch.setattr("f5serve.engine.decoder.weights.Weights._key_centre", lambda _, bias: 0 * bias)
    assert centred < 3e-3 < 2e-2 < error(model, trace(fused(model), [task])[0])


@pytest.mark.parametrize(
    ("outputs", "lanes", "rule", "sequences", "steps"),
    [
        (120, 128, Sampling(3, 0.8, 2, 1, range(110, 120)), 4, 6),
        (41, 4, Sampling(6, 0.9, 3, 1, range(40, 41), bans=False), 4, 8),
        (41, 16, Sampling(4, 0.9, 3, 1, range(20, 22)), 4, 6),
        pytest.param(6_761, 8_192, STOCK_RULE, 128, 32, marks=pytest.mark.gpu),
        pytest.param(32_769, 8_192, GLM_RULE, 64, 24, marks=pytest.mark.gpu),
        pytest.param(120, 128, replace(RULE, window=40, repeats=2), 32, 48, marks=pytest.mark.gpu),
        pytest.param(49_152, 8_192, Sampling(1, 1.0, 0, 1, range(2, 3)), 4, 4, marks=pytest.mark.gpu),
    ],
)
def test_the_sampler_follows_the_rule(outputs, lanes, rule, sequences, steps, monkeypatch):
    """Each sequence's logits stay as they are, so its tokens recur. They have ties, and a likely stop."""
    pytest.importorskip("triton")
    monkeypatch.setattr("f5serve.engine.decoder.fused.SAMPLER_LANES", lanes)
    engine = fused(seeded_model(replace(QWEN2, depth=1, inputs=80 + outputs, outputs=outputs), rule))
    spreads = torch.linspace(1, 12, sequences)[:, None]
    logits = (spreads * torch.randn(sequences, outputs, generator=torch.Generator().manual_seed(0))).round()
    logits[:, rule.stops[-1]] = logits.amax(dim=1)
    logits[-1, 7] = torch.nan
    engine._logits[:sequences] = logits
    tasks = [seeded_task(2, steps, seed, least=steps // 2) for seed in range(sequences)]
    slots, written, redrawn = [engine.start(task) for task in tasks], [[] for _ in tasks], 0
    for step in range(steps):
        engine._batch.upload([Feed(slot, 1 + step, 2 + step, True) for slot in slots])
        engine._sample(sequences)
        *found, broken = engine._outputs[:sequences].tolist()
        assert broken == NOT_FINITE
        for task, own, before, output in zip(tasks, logits, written, found, strict=False):
            case = own, before, task.least, task.draws()[step].tolist()
            assert output == choose(*case, rule)
            redrawn += output != choose(*case, replace(rule, window=0))
            before.append(output)
    assert bool(redrawn) == bool(rule.window)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        (STOCK_WIDTH, STOCK_RULE),
        (replace(LLAMA, dim=192, heads=3, kv_heads=3, head_dim=128), RULE),
        (GLM_WIDTH, GLM_RULE),
    ],
    ids=["qwen2", "llama", "glm"],
)
def test_it_passes_the_whole_check(spec, rule, precision):
    model = seeded_model(spec, rule)
    assert check_decoder(fused(model, precision), model).failure is None


@pytest.mark.gpu
def test_so_does_the_plain_decoder_on_a_gpu():
    model = seeded_model(STOCK_WIDTH, STOCK_RULE)
    assert check_decoder(EagerDecoder(model, DEVICE), model).failure is None


@pytest.mark.gpu
@pytest.mark.parametrize("edit", [massive_activations, huge_key_biases, hard_head])
def test_a_harsh_model_passes_in_float16(edit):
    model = edited(seeded_model(STOCK_WIDTH, STOCK_RULE), edit)
    assert check_decoder(fused(model), model).failure is None


@pytest.mark.gpu
def test_wide_values_overflow_float16_and_pass_in_bfloat16():
    model = edited(seeded_model(STOCK_WIDTH, STOCK_RULE), wide_values)
    assert "not finite" in check_decoder(fused(model), model).failure
    assert check_decoder(fused(model, "bf16"), model).failure is None


@pytest.mark.gpu
def test_the_check_refuses_kernels_that_rotate_by_other_angles():
    model = seeded_model(STOCK_WIDTH, STOCK_RULE)
    report = check_decoder(fused(replace(model, spec=replace(STOCK_WIDTH, rope_base=5e5))), model)
    assert MEDIAN in {row.measure for row in report.rows if not row.passed}


@pytest.mark.gpu
def test_a_task_gets_the_same_tokens_alone_and_among_hundreds_that_stop_and_are_cancelled():
    engine = fused(seeded_model(STOCK_WIDTH, STOCK_RULE), slots=Slots(128, 300))
    tasks = [seeded_task(1 + 37 * seed % 400, 40, seed, least=seed % 40) for seed in range(300)]
    generator = Generator(engine, lambda: None)
    futures = [generator.generate(task) for task in tasks]
    for future in futures[::5]:
        generator.step()
        future.cancel()
    drain(generator)
    assert not engine.slots.held
    kept = {task: future.result() for task, future in zip(tasks, futures, strict=True) if not future.cancelled()}
    assert kept == {task: generate_alone(engine, task) for task in kept}
    assert min(map(len, kept.values())) < max(map(len, kept.values())) == 40
