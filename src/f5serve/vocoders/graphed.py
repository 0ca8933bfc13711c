"""A vocoder's network as a `Vocode`, in CUDA graphs."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from f5serve.nn.fusion import Forward
from f5serve.nn.graphs import Graphs, bucket_for
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.base import check_span


class GraphedVocoder:
    """`forward` takes a mel [1, channels, bucket], and [1, bucket, 1] that is 0 where the mel is padded with zeros."""

    def __init__(
        self, forward: Forward, mel: MelSpec, lost_frames: int, buckets: Sequence[int], device: torch.device
    ) -> None:
        self._forward, self._hop, self._lost_frames, self._buckets = forward, mel.hop_length, lost_frames, buckets
        self._lock, on_gpu = threading.Lock(), device.type == "cuda"
        self._stream = torch.cuda.Stream(device, priority=-1) if on_gpu else None  # short work goes ahead of the DiT's
        # A row for each frame: its mel, then 1 unless it is padding.
        self._rows = torch.zeros(buckets[-1], mel.channels + 1, device=device)
        # Pinned, or the driver would copy through a buffer of its own, and could hold up other threads' launches.
        self._host_rows = torch.zeros(self._rows.shape, pin_memory=on_gpu)
        self._host_samples = torch.zeros(buckets[-1] * self._hop, pin_memory=on_gpu)
        with torch.cuda.stream(self._stream):
            self._replay = replayer(self._run, buckets, device)

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        check_span(frames := mel.shape[1], start)
        bucket = bucket_for(frames, self._buckets)
        kept = slice(start * self._hop, (frames - self._lost_frames) * self._hop)
        with self._lock, torch.cuda.stream(self._stream):
            rows = self._host_rows.numpy()
            rows[:frames, :-1], rows[:frames, -1], rows[frames:bucket] = mel.T, 1, 0
            self._rows[:bucket].copy_(self._host_rows[:bucket], non_blocking=True)
            self._host_samples[kept].copy_(self._replay(frames)[0, kept], non_blocking=True)
            if self._stream is not None:
                self._stream.synchronize()
            return self._host_samples.numpy()[kept].copy()

    def _run(self, bucket: int) -> Tensor:
        rows = self._rows[None, :bucket]
        return self._forward(rows[..., :-1].mT, rows[..., -1:])


def replayer(run: Callable[[int], Tensor], buckets: Sequence[int], device: torch.device) -> Callable[[int], Tensor]:
    """A CPU has no graphs, and runs the kernels in their compiler's interpreter."""
    if device.type == "cuda":
        return Graphs(run, buckets, device).replay
    return lambda size: run(bucket_for(size, buckets))
