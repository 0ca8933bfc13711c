"""Static FP8 scales for the blocks' linear layers. Being static, they cannot couple one request to another."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.core.errors import NonFiniteError
from f5serve.families.f5.conditioner import Conditioner, lay_out
from f5serve.families.f5.load import Checkpoint
from f5serve.nn.dit import DiT
from f5serve.nn.layout import Layout
from f5serve.nn.mel import log_mel
from f5serve.nn.weights import with_weights

LAYERS = ("qkv", "out", "ff_in", "ff_out")  # of each block; nearly all of the DiT's work
LARGEST = torch.finfo(torch.float8_e4m3fn).max
TIMES = (0.0, 0.2, 0.6, 0.95)
HEADROOM = 2.0  # for speech unlike the clips. FP8 has an exponent, so this costs range at the small end only


def measure_peaks(checkpoint: Checkpoint, device: torch.device) -> dict[str, float]:
    """The largest magnitude that enters each of the layers, in the float32 reference."""
    dit = with_weights(lambda: DiT(checkpoint.spec), checkpoint.dit).to(device)
    peaks = {f"blocks.{index}.{layer}": 0.0 for index in range(checkpoint.spec.depth) for layer in LAYERS}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        if not math.isfinite(peak := inputs[0].abs().max().item()):
            raise NonFiniteError(f"FP8 scales cannot be measured: the input of {name} is not finite, even in float32")
        peaks[name] = max(peaks[name], peak)

    for name in peaks:
        dit.get_submodule(name).register_forward_pre_hook(partial(record, name))
    for x, condition, time in _clip_steps(checkpoint):
        layout = Layout((len(x), len(x)))
        dit.velocity(x.repeat(2, 1).to(device), condition.to(device), torch.full((2,), time), layout)
    return peaks


def _clip_steps(checkpoint: Checkpoint) -> Iterator[tuple[Tensor, Tensor, float]]:
    """Points on the way from noise to each bundled clip, with its first half as the prompt, and both branches."""
    spec, generator = checkpoint.spec, torch.Generator().manual_seed(0)
    conditioner = with_weights(lambda: Conditioner(spec), checkpoint.conditioner)
    for audio, transcript in map(demo.clip, demo.VOICES):
        mel = log_mel(torch.from_numpy(prepare_reference(*decode(audio), transcript).samples), spec.mel)
        tokens = checkpoint.vocabulary.encode(transcript)
        condition = conditioner(*lay_out(spec, mel[: len(mel) // 2], tokens, len(mel))).flatten(0, 1)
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
