"""Vocos in PyTorch: as it is on a CPU, and in CUDA graphs on a GPU."""

import threading
from pathlib import Path

import numpy as np
import torch

from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.nn.device import resolve_device
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for
from f5serve.nn.weights import with_weights
from f5serve.vocoders.vocos import Vocos
from f5serve.vocoders.vocos_checkpoint import VocoderCheckpoint


class TorchVocoder:
    """Safe to call from several threads."""

    def __init__(self, checkpoint: VocoderCheckpoint, device: torch.device | str) -> None:
        self._device = torch.device(device)
        self._mel_spec = checkpoint.spec.mel
        self._vocos = with_weights(lambda: Vocos(checkpoint.spec), checkpoint.weights).to(self._device)
        if self._device.type == "cuda":
            self._lock = threading.Lock()
            self._stream = torch.cuda.Stream(self._device, priority=-1)  # short work, so it goes ahead of the DiT's
            # A row for each frame: its mel, then 1 unless it is padding.
            self._rows = torch.zeros(limits.MAX_FRAMES, self._mel_spec.channels + 1, device=self._device)
            self._graphs = Graphs(self._run, LENGTH_BUCKETS, self._device)

    def __call__(self, mel: np.ndarray) -> np.ndarray:
        """[channels, frames] to (frames - 1) * hop samples."""
        channels, frames = mel.shape
        if not 1 <= frames <= limits.MAX_FRAMES:
            raise InputError(f"the vocoder takes 1 to {limits.MAX_FRAMES} frames, not {frames}")
        if self._device.type == "cpu":
            return self._vocos(torch.tensor(mel)[None])[0].numpy()
        rows = np.zeros((bucket_for(frames, LENGTH_BUCKETS), channels + 1), np.float32)
        rows[:frames, :-1], rows[:frames, -1] = mel.T, 1
        with self._lock, torch.cuda.stream(self._stream):
            self._rows[: len(rows)].copy_(torch.from_numpy(rows), non_blocking=True)
            return self._graphs.replay(frames)[0, : (frames - 1) * self._mel_spec.hop_length].cpu().numpy()

    def _run(self, bucket: int) -> torch.Tensor:
        rows = self._rows[None, :bucket]
        # cuDNN would round float32 to TF32, and the phases that Vocos predicts are sensitive to that.
        with torch.backends.cudnn.flags(enabled=False):
            return self._vocos(rows[..., :-1].mT, rows[..., -1:])


def load(checkpoint: VocoderCheckpoint, settings: Settings, folder: Path | None) -> TorchVocoder:
    return TorchVocoder(checkpoint, resolve_device(settings))
