"""Vocos on a GPU."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

from f5serve.nn.device import BF16_CAPABILITY
from f5serve.nn.fusion import Forward, fused_or_plain
from f5serve.nn.graphs import LENGTH_BUCKETS
from f5serve.vocoders.graphed import GraphedVocoder
from f5serve.vocoders.probe import VOCODER_BOUND, vocoder_probe, worst_frame
from f5serve.vocoders.vocos.network import VocosNetwork

KERNEL_BOUND = VOCODER_BOUND / 4  # so that what passes at one length goes on to pass the parity check at all
_PROBE_FRAMES = 640


def graphed(plain: VocosNetwork, lost_frames: int, device: torch.device) -> GraphedVocoder:
    with torch.cuda.device(device):
        network = fastest(plain) if torch.cuda.get_device_capability() >= BF16_CAPABILITY else plain

    def forward(mel: Tensor, inside: Tensor) -> Tensor:
        with _without_cudnn():
            return network(mel, inside)

    return GraphedVocoder(forward, plain.spec.mel, lost_frames, LENGTH_BUCKETS, device)


def fastest(plain: VocosNetwork, frames: int = _PROBE_FRAMES) -> Forward:
    """The kernels, if they run here and agree with `plain` on speech."""
    spec = plain.spec.mel
    mel = vocoder_probe(frames, spec)[None].to(plain.head.weight.device)

    def fuse() -> Forward:
        from f5serve.vocoders.vocos.fused import FusedVocos

        return FusedVocos(plain)

    def error_of(fused: Forward) -> float:
        with _without_cudnn():
            found, expected = (each(mel, torch.ones_like(mel[:, :1]).mT) for each in (fused, plain))
        return worst_frame(found.view(-1, spec.hop_length), expected.view(-1, spec.hop_length))

    return fused_or_plain("vocoder", plain, fuse, error_of, KERNEL_BOUND)


def _without_cudnn() -> AbstractContextManager[None]:
    """It would round float32 to TF32, and the phases that Vocos predicts are sensitive to that."""
    return torch.backends.cudnn.flags(enabled=False)
