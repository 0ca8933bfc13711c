"""Static FP8 scales for the blocks' linear layers. Being static, they cannot couple one request to another."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.core.clip import Clip
from f5serve.core.errors import NonFiniteError
from f5serve.engine.eager import plain_dit
from f5serve.families.base import Family
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout
from f5serve.nn.mel import MelSpec, log_mel

LAYERS = ("qkv", "out", "ff_in", "ff_out")  # of each block; nearly all of the DiT's work
LARGEST = torch.finfo(torch.float8_e4m3fn).max
TIMES = (0.0, 0.2, 0.6, 0.95)
HEADROOM = 2.0  # for speech unlike the clips. FP8 has an exponent, so this costs range at the small end only


def measure_peaks(
    family: Family,
    network: Network,
    spec: MelSpec,
    device: torch.device,
    conditions: Callable[[str], Any] | None = None,
) -> dict[str, float]:
    """The largest magnitude that enters each of the layers, in the float32 reference.

    `conditions` turns a clip's transcript into a task's conditions, in place of those of the family's probe.
    """
    dit = plain_dit(network).to(device)
    peaks = {f"blocks.{index}.{layer}": 0.0 for index in range(dit.spec.depth) for layer in LAYERS}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        if not math.isfinite(peak := inputs[0].abs().max().item()):
            raise NonFiniteError(f"FP8 scales cannot be measured: the input of {name} is not finite, even in float32")
        peaks[name] = max(peaks[name], peak)

    for name in peaks:
        dit.get_submodule(name).register_forward_pre_hook(partial(record, name))
    for x, condition, time in _clip_steps(family, spec, conditions):
        layout = Layout((len(x), len(x)))
        dit.velocity(x.repeat(2, 1).to(device), condition.to(device), torch.full((2,), time), layout)
    return peaks


def _clip_steps(
    family: Family, spec: MelSpec, conditions: Callable[[str], Any] | None
) -> Iterator[tuple[Tensor, Tensor, float]]:
    """Points on the way from noise to each bundled clip, with its first half as the prompt, and both branches."""
    conditioning = family.load_conditioning(torch.device("cpu"), "fp32", reference=True)
    generator = torch.Generator().manual_seed(0)
    for audio, transcript in map(demo.clip, demo.VOICES):
        speech, _ = prepare_reference(Clip(*decode(audio), transcript), spec.sample_rate)
        mel = log_mel(torch.from_numpy(speech.samples), spec)  # a family that knows no English would refuse the voice
        task = family.probe_task(mel[: len(mel) // 2], len(mel))
        task = replace(task, conditions=conditions(transcript)) if conditions else task
        condition = conditioning.encode(conditioning.prepare(task), task)
        for time in TIMES:
            yield torch.randn(mel.shape, generator=generator).lerp(mel, time), condition, time


def quantised(layer: str, weight: Tensor, peak: float, dtype: torch.dtype) -> dict[str, Tensor]:
    """The tensors of TensorRT-LLM's FP8Linear, but for its bias."""
    scale = _scale(weight.abs().max().item(), dtype)
    return {
        f"{layer}.weight": (weight / scale).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn),
        f"{layer}.weights_scaling_factor": scale,
        f"{layer}.activation_scaling_factor": _scale(HEADROOM * peak, dtype),
    }


def _scale(peak: float, dtype: torch.dtype) -> Tensor:
    """Float32 [1]. The layer casts it to `dtype`, so it is a normal number of that type."""
    return torch.tensor([peak / LARGEST]).clamp(min=torch.finfo(dtype).tiny).to(dtype).float()
