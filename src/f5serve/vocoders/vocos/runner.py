"""Vocos as a `Vocode`."""

import threading
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.nn.device import BF16_CAPABILITY
from f5serve.nn.fusion import Forward, fused_or_plain
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for
from f5serve.vocoders.base import check_span
from f5serve.vocoders.probe import VOCODER_BOUND, vocoder_probe, worst_frame
from f5serve.vocoders.vocos.network import VocosNetwork

KERNEL_BOUND = VOCODER_BOUND / 4  # so that what passes at one length goes on to pass the parity check at all
_PROBE_FRAMES = 640


class VocosRunner:
    """Runs the network as it is on a CPU, and in CUDA graphs on a GPU. Safe to call from several threads."""

    def __init__(self, vocos: VocosNetwork, device: torch.device) -> None:
        self._vocos, self._mel_spec, self._device = vocos, vocos.spec.mel, device
        if self._device.type == "cuda":
            self._lock = threading.Lock()
            self._stream = torch.cuda.Stream(self._device, priority=-1)  # short work, so it goes ahead of the DiT's
            # A row for each frame: its mel, then 1 unless it is padding.
            self._rows = torch.zeros(limits.MAX_FRAMES, self._mel_spec.channels + 1, device=self._device)
            # Pinned, or the driver would copy through a buffer of its own, and could hold up other threads' launches.
            self._host_rows = torch.zeros(self._rows.shape, pin_memory=True)
            self._host_samples = torch.zeros(limits.MAX_FRAMES * self._mel_spec.hop_length, pin_memory=True)
            with torch.cuda.device(device):
                self._forward = fastest(vocos) if torch.cuda.get_device_capability() >= BF16_CAPABILITY else vocos
            with torch.cuda.stream(self._stream):
                self._graphs = Graphs(self._run, LENGTH_BUCKETS, self._device)

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        """[channels, frames] to (frames - 1 - start) * hop samples."""
        frames, hop = mel.shape[1], self._mel_spec.hop_length
        check_span(frames, start)
        if self._device.type == "cpu":
            return self._vocos(torch.tensor(mel)[None])[0, start * hop :].numpy()
        bucket, kept = bucket_for(frames, LENGTH_BUCKETS), slice(start * hop, (frames - 1) * hop)
        with self._lock, torch.cuda.stream(self._stream):
            rows = self._host_rows.numpy()
            rows[:frames, :-1], rows[:frames, -1], rows[frames:bucket] = mel.T, 1, 0
            self._rows[:bucket].copy_(self._host_rows[:bucket], non_blocking=True)
            self._host_samples[kept].copy_(self._graphs.replay(frames)[0, kept], non_blocking=True)
            self._stream.synchronize()
            return self._host_samples.numpy()[kept].copy()

    def _run(self, bucket: int) -> Tensor:
        rows = self._rows[None, :bucket]
        with _without_cudnn():
            return self._forward(rows[..., :-1].mT, rows[..., -1:])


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
