"""Run the text encoder beside any engine: as it is on a CPU, and in CUDA graphs on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.families.f5.conditioner import Conditioner, lay_out
from f5serve.families.f5.load import Checkpoint
from f5serve.nn.device import DTYPES
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for
from f5serve.nn.weights import with_weights

_INDEX_COLUMNS = 3  # the fields of `Conditions` after the prompt; float32 holds them exactly


class Conditioning:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: str) -> None:
        self._spec, self._on_gpu = checkpoint.spec, device.type == "cuda"
        self._width = self._spec.mel.channels + _INDEX_COLUMNS
        dtype = DTYPES[precision]
        self._conditioner = with_weights(lambda: Conditioner(self._spec), checkpoint.conditioner).to(device, dtype)
        if self._on_gpu:
            self._rows = torch.zeros(limits.MAX_FRAMES, self._width, device=device)
            self._graphs = Graphs(lambda bucket: self._run(self._rows[:bucket]), LENGTH_BUCKETS, device)

    def prepare(self, prompt: Tensor, tokens: Sequence[int], frames: int) -> Tensor:
        """The host's share of the work, for any thread: `Conditions` side by side, to cross in one copy."""
        count = bucket_for(frames, LENGTH_BUCKETS) if self._on_gpu else frames
        rows = torch.empty(count, self._width, pin_memory=self._on_gpu)
        parts = [part.numpy().reshape(count, -1) for part in lay_out(self._spec, prompt, tokens, frames, count)]
        np.concatenate(parts, axis=1, out=rows.numpy())  # PyTorch would wake a pool of threads for it
        return rows

    def encode(self, rows: Tensor, frames: int, branches: int) -> Tensor:
        """[branches * frames, dim] on the device, without waiting for it."""
        if self._on_gpu:
            self._rows[: len(rows)].copy_(rows, non_blocking=True)
            both = self._graphs.replay(frames)
        else:
            both = self._run(rows)
        return torch.cat(both[:branches, :frames].unbind())

    def _run(self, rows: Tensor) -> Tensor:
        tokens, source, inside = rows[:, -_INDEX_COLUMNS:].long().unbind(1)
        return self._conditioner(rows[:, :-_INDEX_COLUMNS], tokens, source, inside != 0)
