"""Small seeded models that between them take every branch of the DiT, and a comparison with the reference."""

from dataclasses import replace

import torch

from f5serve.engine.eager import EagerEngine
from f5serve.engine.parity import worst_frame
from f5serve.families.f5.spec import ModelSpec
from f5serve.nn.layout import Layout
from tests.support.networks import step_inputs

V1 = ModelSpec(dim=64, depth=2, heads=2, head_dim=32, ff_dim=128, text_dim=32, text_layers=1)
SPECS = {"v1": V1, "v0 with options": replace(V1, head_dim=16, qk_norm=True, long_skip=True).as_variant("v0")}
BATCHES = {
    "one frame": (1,),
    "shortest": (50,),
    "odd": (333,),
    "longest": (4096,),
    "mixed": (333, 50, 1100, 7, 129),
    "most sequences": tuple(range(40, 72)),
}


def error_of(engine, network, lengths):
    """Of the worst frame. The reference takes the sequences one by one, so a leak cannot be common to both."""
    x, condition, time, layout = step_inputs(network.spec, lengths)
    reference = EagerEngine(network, torch.device("cpu"), "fp32", engine.frame_budget)
    alone = zip(x.split(lengths), condition.split(lengths), time.split(1), strict=True)
    expected = torch.cat([reference.velocity(*one, Layout((len(one[0]),))) for one in alone])
    return worst_frame(engine.velocity(x, condition, time, layout), expected)


def assert_neighbours_change_nothing(engine, spec):
    """Even when they hold NaN, which crosses any mask."""
    x, condition, time, layout = step_inputs(spec, (90, 20, 61))
    middle = slice(90, 110)
    before = engine.velocity(x, condition, time, layout)[middle].clone()
    x[:90] = x[110:] = condition[:90] = condition[110:] = time[0] = time[2] = torch.nan
    after = engine.velocity(x, condition, time, layout)
    assert after[:90].isnan().all()
    assert torch.equal(after[middle], before)
