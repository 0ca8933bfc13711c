"""Run the text encoder beside any engine: as it is on a CPU, and in CUDA graphs on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from f5serve.checkpoint.load import Checkpoint
from f5serve.core import limits
from f5serve.engine.graphs import LENGTH_BUCKETS, Graphs, bucket_for, staged
from f5serve.model.conditioner import Conditioner, Conditions, lay_out
from f5serve.model.weights import with_weights


class Conditioning:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: str) -> None:
        self._spec, self._device = checkpoint.spec, device
        dtype = torch.float32 if precision == "fp32" else torch.float16
        self._conditioner = with_weights(lambda: Conditioner(self._spec), checkpoint.conditioner).to(device, dtype)
        if device.type == "cuda":
            empty = lay_out(self._spec, torch.zeros(1, self._spec.mel.channels), [0], limits.MAX_FRAMES)
            self._inputs = [tensor.to(device) for tensor in empty]
            self._graphs = Graphs(self._run, LENGTH_BUCKETS, device)

    def prepare(self, prompt: Tensor, tokens: Sequence[int], frames: int) -> Conditions:
        """The host's share of the work, for any thread."""
        rows = bucket_for(frames, LENGTH_BUCKETS) if self._device.type == "cuda" else frames
        return Conditions(*(staged(part, self._device) for part in lay_out(self._spec, prompt, tokens, frames, rows)))

    def encode(self, conditions: Conditions, frames: int, branches: int) -> Tensor:
        """[branches * frames, dim] on the device, without waiting for it."""
        if self._device.type == "cpu":
            both = self._conditioner(*conditions)
        else:
            for buffer, part in zip(self._inputs, conditions, strict=True):
                buffer[: len(part)].copy_(part, non_blocking=True)
            both = self._graphs.replay(frames)
        return torch.cat(both[:branches, :frames].unbind())

    def _run(self, bucket: int) -> Tensor:
        return self._conditioner(*(buffer[:bucket] for buffer in self._inputs))
