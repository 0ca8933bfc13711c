"""The mel that vocoders and engines are checked on, and how a result's error is measured."""

import math
from functools import cache

import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.core import limits
from f5serve.nn.mel import MelSpec, log_mel

VOCODER_BOUND = 2e-2
VOCODER_LENGTHS = (limits.MIN_SPEECH_FRAMES, 600, 777, limits.MAX_FRAMES)


def speech_mel(frames: int, spec: MelSpec) -> Tensor:
    """[frames, channels] of the clip, over and over."""
    mel = _clip_mel(spec)
    return mel[torch.arange(frames) % len(mel)]


def vocoder_probe(frames: int, spec: MelSpec) -> Tensor:
    """[channels, frames], from inside a word, so that the shortest is not silent."""
    return speech_mel(frames + 100, spec)[100:].T.contiguous()


@cache
def _clip_mel(spec: MelSpec) -> Tensor:
    samples, rate = decode(demo.clip()[0])
    return log_mel(torch.tensor(resample(samples, rate, spec.sample_rate)), spec)


def frame_errors(found: Tensor, expected: Tensor) -> Tensor:
    """The distance between each two rows, over the root mean square length of an expected row."""
    if not (found.isfinite().all() and expected.isfinite().all()):
        return torch.full((len(expected),), math.inf)
    typical = expected.double().square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    return (found.double() - expected).norm(dim=1) / typical


def worst_frame(found: Tensor, expected: Tensor) -> float:
    return float(frame_errors(found, expected).max())
