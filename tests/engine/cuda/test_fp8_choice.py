"""Which layers stay in float16 when a model serves in FP8."""

import math
from dataclasses import replace

import pytest
import torch

from f5serve.core.settings import Settings
from f5serve.engine.cuda import sensitivity
from f5serve.engine.cuda.fp8_choice import Fp8Choice, fp8_choice_on
from f5serve.engine.eager import plain_dit
from f5serve.families.registry import open_family
from f5serve.nn.layout import Layout
from tests.support.emulated import CPU, EmulatedEngine
from tests.support.harsh import network_variant
from tests.support.networks import streaming_network


def test_the_worst_layers_go_first_and_only_until_the_rest_fit():
    errors = {(0, "qkv"): 0.07, (0, "out"): 0.05, (1, "qkv"): 0.3, (1, "out"): 0.06, (1, "ff_in"): 0.04}
    choice = Fp8Choice.within_budget(errors)
    assert choice.float16_layers == {(0, "qkv"), (1, "qkv")}
    assert str(choice) == (
        "2 of 5 layers stay in float16 (2 qkv): FP8 in all would move the velocity by 32.0%, and 10% is allowed. "
        "The rest move it by 8.8%"
    )
    assert Fp8Choice.within_budget({(0, "qkv"): math.inf, (0, "out"): 0.01}).float16_layers == {(0, "qkv")}


def test_a_layers_error_is_that_of_a_whole_model_with_only_it_in_fp8(monkeypatch):
    """On a network that streams, as CosyVoice's does."""
    monkeypatch.setattr(sensitivity, "TIMES", (0.4,))
    network, frames = streaming_network(), sensitivity.FRAMES
    long_skip = torch.randn(64, 128, generator=torch.Generator().manual_seed(0)) / 11
    network = replace(
        network, spec=replace(network.spec, long_skip=True), weights=network.weights | {"long_skip.weight": long_skip}
    )
    noise = torch.randn(frames, network.spec.channels, generator=torch.Generator().manual_seed(0))
    trial = noise, torch.zeros(frames, network.spec.dim), torch.tensor([0.4]), Layout((frames,))
    exact, errors = plain_dit(network).velocity(*trial), fp8_choice_on(CPU, plain_dit(network)).errors
    assert len(errors) == 8
    for layer, error in errors.items():
        found = EmulatedEngine(network, "fp8", errors.keys() - {layer}).velocity(*trial)
        assert error == pytest.approx(float((found - exact).norm() / exact.norm()), rel=0.05)
    assert fp8_choice_on(CPU, plain_dit(network)).errors == errors


@pytest.mark.slow
def test_a_trained_model_keeps_fp8_in_every_layer_unless_its_heads_are_hard():
    demo = open_family(Settings("demo")).load_network()
    assert not fp8_choice_on(CPU, plain_dit(demo)).float16_layers
    spared = fp8_choice_on(CPU, plain_dit(network_variant("three hard heads", demo))).float16_layers
    assert {(0, "qkv"), (3, "qkv"), (8, "qkv")} <= spared
    assert len(spared) < 20
