"""The kernels joined into the whole DiT."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from f5serve.engine.cuda import modulation
from f5serve.engine.cuda.layers import FP8_MAX
from f5serve.engine.cuda.ranges import fp8_gains, with_values_in_range
from f5serve.engine.eager import plain_dit
from f5serve.engine.parity import worst_frame
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.registry import open_family
from f5serve.nn.dit import embed_time
from f5serve.nn.layout import Layout
from f5serve.vocoders.vocos import VocosSpec
from tests.engine.cuda.cases import for_each_kernel_set, on_gpu

SPEC = ModelSpec(dim=256, depth=2, heads=2, ff_dim=256, text_dim=32, text_layers=0, vocab_size=95)


def seeded_dit(folder, spec=SPEC):
    settings = write_seeded_model(folder, spec, VocosSpec(dim=32, ff_dim=64, depth=1))
    return plain_dit(open_family(settings).load_network())


def inputs(lengths):
    generator, layout = torch.Generator().manual_seed(0), Layout(lengths)
    x, condition = (torch.randn(layout.frames, width, generator=generator) for width in (100, SPEC.dim))
    return x, condition, torch.rand(len(lengths), generator=generator), layout


def run(network, device, x, condition, time, layout):
    network.load(x.to(device), condition.to(device), time, layout)
    return network.run(len(network.kernels.batch.rows))[: layout.frames].cpu().clone()


@pytest.mark.slow
@for_each_kernel_set(
    spec=[
        pytest.param(replace(SPEC.as_variant("v0"), long_skip=True, qk_norm=True), id="every option"),
        on_gpu(SPEC, "v1"),
        on_gpu(replace(SPEC.as_variant("v0"), long_skip=True), "v0 with a long skip"),
    ]
)
def test_network_matches_the_plain_model(kernel_set, spec, tmp_path):
    from f5serve.engine.cuda.network import FusedNetwork

    kind, device = kernel_set
    dit, batch = seeded_dit(tmp_path, spec), inputs((30, 5, 21))
    network = FusedNetwork(dit, kind(dit.spec, 64, device), "fp16")
    assert worst_frame(run(network, device, *batch), dit.velocity(*batch)) < 6e-3


@for_each_kernel_set(precision=map(on_gpu, ["fp16", "bf16", "fp8"]))
def test_a_sequence_gets_the_same_bits_in_any_batch(kernel_set, precision, tmp_path):
    from f5serve.engine.cuda.network import FusedNetwork

    kind, device = kernel_set
    if precision == "fp8" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    dit = seeded_dit(tmp_path)
    x, condition, time, layout = inputs((4000, 777, 90, 4096))
    together = run(FusedNetwork(dit, kind(dit.spec, 9000, device), precision), device, x, condition, time, layout)
    small = FusedNetwork(dit, kind(dit.spec, 800, device), precision)
    for index in (1, 2):
        start, length = layout.starts[index], layout.lengths[index]
        own = slice(start, start + length)
        alone = run(small, device, x[own], condition[own], time[index : index + 1], Layout((length,)))
        assert torch.equal(alone, together[own])


def with_wide_values(dit, factor=2**17):
    wide = deepcopy(dit)
    for parameter in wide.blocks[1].qkv.parameters():
        parameter[-4:] *= factor
    wide.blocks[1].out.weight[:, -4:] /= factor
    return wide


@pytest.mark.slow
@for_each_kernel_set()
def test_float16_serves_values_that_pass_its_range(kernel_set, tmp_path):
    from f5serve.engine.cuda.network import FusedNetwork

    (kind, device), dit, batch = kernel_set, seeded_dit(tmp_path), inputs((30, 5))
    network = FusedNetwork(with_wide_values(dit), kind(dit.spec, 64, device), "fp16")
    assert worst_frame(run(network, device, *batch), dit.velocity(*batch)) < 6e-3


def test_only_wide_values_are_rebalanced_and_the_function_keeps_its_bits(tmp_path):
    dit, batch = seeded_dit(tmp_path), inputs((30, 5))
    spread = modulation.Modulation(dit, torch.device("cpu"), torch.float16).spread()
    assert with_values_in_range(dit, spread) is dit
    wide = with_wide_values(dit, 2**30)
    balanced = with_values_in_range(wide, spread)
    assert torch.equal(balanced.velocity(*batch), dit.velocity(*batch))
    assert torch.equal(balanced.blocks[1].qkv.weight[:-4], dit.blocks[1].qkv.weight[:-4])
    assert (balanced.blocks[1].qkv.weight / dit.blocks[1].qkv.weight).log2().abs().max() <= 2
    assert wide.blocks[1].qkv.weight.max() > 2**20


def fp8_network(kernel_set, dit, **options):
    from f5serve.engine.cuda.network import FusedNetwork

    kind, device = kernel_set
    if device.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    return FusedNetwork(dit, kind(dit.spec, 64, device), "fp8", **options)


@pytest.mark.slow
@for_each_kernel_set()
def test_each_operation_hands_its_result_to_a_layer_of_either_type(kernel_set, tmp_path):
    dit, batch = seeded_dit(tmp_path), inputs((20, 5))
    network = fp8_network(kernel_set, dit, float16_layers=[(0, "qkv"), (0, "ff_out"), (1, "out"), (1, "ff_in")])
    assert 6e-3 < worst_frame(run(network, kernel_set[1], *batch), dit.velocity(*batch)) < 6e-2


@pytest.mark.slow
@for_each_kernel_set()
def test_a_layer_that_fp8_would_spoil_stays_in_float16_and_the_log_says_so(kernel_set, tmp_path, caplog):
    dit, batch = seeded_dit(tmp_path), inputs((20, 5))
    dit.blocks[1].ff_in.bias[0] = -1e7  # a dead channel, whose bound would leave no room for the others
    with caplog.at_level("INFO"):
        network = fp8_network(kernel_set, dit)
    assert network.float16_layers == {(1, "ff_out")}
    assert "1 of 8 layers stay in float16 (1 ff_out)" in caplog.text
    assert worst_frame(run(network, kernel_set[1], *batch), dit.velocity(*batch)) < 8e-2


def test_modulation_survives_more_times_than_it_has_slots(tmp_path):
    dit = seeded_dit(tmp_path)
    table = modulation.Modulation(dit, torch.device("cpu"), torch.float16)
    for index in range(modulation.SLOTS + 40):
        times = [0.5, index / 1024]
        slots = [table.slot(time) for time in times]
        expected = dit.final_modulation(F.silu(embed_time(torch.tensor(times), dit.time_in, dit.time_out)))
        assert worst_frame(table.table[slots, -2 * SPEC.dim :].float(), expected) < 3e-3


def test_no_frame_can_overflow_the_fp8_gains(tmp_path):
    """The frames that push each channel furthest are one-hot for a norm, and a weight's own row for a GEMM."""
    dit = seeded_dit(tmp_path)
    block = dit.blocks[0]
    values = block.modulation(F.silu(embed_time(torch.tensor([0.3]), dit.time_in, dit.time_out)))
    gains, (*_, shift, scale, _) = fp8_gains(block, values), values.chunk(6, dim=-1)
    frames = torch.cat([torch.eye(SPEC.dim), block.ff_in.weight * (1 + scale)])
    normed = torch.nn.functional.layer_norm(torch.cat([frames, -frames]), [SPEC.dim]) * (1 + scale) + shift
    assert FP8_MAX / 2 < normed.abs().max() * gains.ff_in <= FP8_MAX
    assert FP8_MAX / 2 < block.ff_in(normed).abs().max() * gains.ff_out <= FP8_MAX


@for_each_kernel_set(layer=[on_gpu("ff_in", "feed-forward"), on_gpu("modulation", "residual")])
def test_bf16_holds_what_overflows_fp16(kernel_set, layer, tmp_path):
    from f5serve.engine.cuda.network import FusedNetwork

    (kind, device), dit, batch = kernel_set, seeded_dit(tmp_path), inputs((300, 5, 21))
    rows = {"ff_in": slice(4), "modulation": slice(2 * SPEC.dim, 2 * SPEC.dim + 4)}[layer]
    getattr(dit.blocks[0], layer).bias[rows] = 2e5
    found = {
        name: run(FusedNetwork(dit, kind(dit.spec, 384, device), name), device, *batch) for name in ("fp16", "bf16")
    }
    assert not found["fp16"].isfinite().all()
    assert worst_frame(found["bf16"], dit.velocity(*batch)) < 5e-2
