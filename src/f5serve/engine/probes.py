"""Inputs like those of real requests, at any length, made from the bundled clip."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.checkpoint.spec import MelSpec
from f5serve.model.mel import log_mel
from f5serve.text.vocabulary import Vocabulary

FRAMES_PER_TOKEN = 7  # of English at an easy pace


@dataclass(frozen=True)
class Probe:
    """One sequence, part of the way from noise to speech. Its first third is the prompt."""

    frames: int
    time: float
    branch: int = 0  # 0 has the prompt and the text, and 1 has neither

    def state(self, spec: MelSpec) -> Tensor:
        noise = torch.randn(self.frames, spec.channels, generator=torch.Generator().manual_seed(self.frames))
        return noise.lerp(speech_mel(self.frames, spec), self.time)

    def prompt(self, spec: MelSpec) -> Tensor:
        return speech_mel(self.frames // 3, spec)

    def tokens(self, vocabulary: Vocabulary) -> list[int]:
        said = vocabulary.encode(f"{demo.clip()[1]} ")
        return [said[index % len(said)] for index in range(self.frames // FRAMES_PER_TOKEN)]


def speech_mel(frames: int, spec: MelSpec) -> Tensor:
    """[frames, channels] of the clip, over and over."""
    mel = _clip_mel(spec)
    return mel[torch.arange(frames) % len(mel)]


@cache
def _clip_mel(spec: MelSpec) -> Tensor:
    samples, rate = decode(demo.clip()[0])
    return log_mel(torch.tensor(resample(samples, rate, spec.sample_rate)), spec)
