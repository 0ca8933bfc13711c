"""HiFTs of a few sizes, and harsh variants of their weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from f5serve.nn.mel import SlaneyMelSpec
from f5serve.vocoders.convolutional.weight_norm import NORM
from f5serve.vocoders.hift import HiFT, HiFTSpec, seeded_weights
from f5serve.vocoders.probe import worst_frame

CPU = torch.device("cpu")
MEL = SlaneyMelSpec(24_000, 80, 1920, 1920, 480, 12_000)
STOCK = HiFTSpec()
NARROW = replace(STOCK, base_channels=16, cond_channels=16)
# With few rows to a frame, for the kernels' interpreter.
SHORT = HiFTSpec(
    base_channels=72,
    nb_harmonics=2,
    upsample_rates=(3, 2),
    upsample_kernel_sizes=(5, 2),
    resblock_kernel_sizes=(2, 3),
    resblock_dilation_sizes=((1, 3), (2, 1)),
    source_resblock_kernel_sizes=(3, 2),
    source_resblock_dilation_sizes=((2,), (1,)),
    conv_pre_look_right=2,
    cond_channels=8,
)
CENTRED, CENTRED_NARROW = replace(STOCK, causal=False), replace(NARROW, causal=False)
CENTRED_SHORT = replace(
    SHORT,
    upsample_kernel_sizes=(7, 4),
    resblock_kernel_sizes=(3, 5),
    source_resblock_kernel_sizes=(3, 1),
    causal=False,
)
GAIN = NORM[0]


def hift(spec, weights=None, source=Path(__file__)):
    weights = seeded_weights(spec, MEL.channels, 0) if weights is None else weights
    return HiFT(spec, replace(MEL, hop_length=spec.hop), weights, source)


def random_mel(frames, seed=0):
    return np.random.default_rng(seed).normal(-4, 2, (MEL.channels, frames)).astype(np.float32)


def error(found, expected, spec):
    """As the parity check measures it."""
    assert found.shape == expected.shape
    return worst_frame(*(torch.as_tensor(each).view(-1, spec.hop) for each in (found, expected)))


def streamed(vocode, mel, cuts, spec):
    """As the pipeline joins a sentence's parts."""
    parts, start = [], 0
    for frames in cuts:
        if frames - spec.lookahead > start:
            parts.append(vocode(mel[:, :frames], start)[: -spec.lookahead * spec.hop])
            start = frames - spec.lookahead
    return np.concatenate([*parts, vocode(mel, start)])


def tiny_alphas(weights):
    """Every third falls to the smallest in the published weights, where 1 / alpha passes float16's range."""
    for name, weight in weights.items():
        if name.endswith("alpha"):
            weight[::3], weight[1], weight[2] = 1.6e-6, 0, -0.5
    return weights


def rescaled(weights, factor):
    """The same function, with every activation between the first and last convolutions `factor` times as large."""
    for name, weight in weights.items():
        inner_bias = name.endswith("bias") and not name.startswith(("f0_predictor", "m_source", "conv_post"))
        if name.endswith(("alpha", f"conv_post.{GAIN}")):
            weight /= factor
        elif inner_bias or name.startswith(("source_downs", f"conv_pre.{GAIN}")):
            weight *= factor
    return weights


def outliers(weights):
    """Inside each block, a few channels are 100,000 times as large as the rest."""
    for name in [name for name in weights if ".convs1." in name and name.endswith("bias")]:
        first, second = name.removesuffix("bias"), name.replace("convs1", "convs2").removesuffix("bias")
        weights[name][::5] *= 1e5
        weights[first + GAIN][::5] *= 1e5
        weights[first.replace("convs1", "activations2") + "alpha"][::5] /= 1e5
        weights[second + NORM[1]][:, ::5] /= 1e5
    return weights


HARSH = {
    "seeded": lambda weights: weights,
    "tiny alphas": tiny_alphas,
    "wide": lambda weights: rescaled(weights, 1e6),
    "faint": lambda weights: rescaled(weights, 1e-6),
    "outliers": outliers,
}


def harsh(spec, variant):
    return hift(spec, HARSH[variant](seeded_weights(spec, MEL.channels, 0)))
