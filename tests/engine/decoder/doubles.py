"""Decoders that run on a CPU and behave as sound or faulty GPU ones would."""

from dataclasses import replace

import torch

from f5serve.engine.decoder.base import Slots
from f5serve.engine.decoder.eager import EagerDecoder
from f5serve.nn.decoder import Decoder
from f5serve.nn.device import DTYPES

CPU = torch.device("cpu")


class _Rounded(Decoder):
    def __init__(self, model, dtype):
        self._round = lambda values: values.to(dtype).float()
        weights = {name: self._round(each) if each.dim() == 2 else each for name, each in model.weights.items()}
        super().__init__(replace(model, weights=weights), CPU)

    def hidden(self, ids, positions, attend):
        return super().hidden(ids, positions, lambda layer, *qkv: attend(layer, *map(self._round, qkv)))

    def _linear(self, name, x, *, bias=False):
        return super()._linear(name, self._round(x), bias=bias)


class Double(EagerDecoder):
    """It rounds wherever the kernels do, so it overflows where they would. Its cache is small, to be quick."""

    def __init__(self, model, precision="fp32"):
        super().__init__(model, CPU, Slots(4, 8))
        self.precision, self._decoder = precision, _Rounded(model, DTYPES[precision])


class FeelsItsNeighbours(Double):
    """By the last bit, as when the order of a sum depends on the batch."""

    def _run(self, feeds):
        return super()._run(feeds) * (1 + 2**-23 * (len(self.slots.held) > 1))


class ForgetsItsFirstKey(Double):
    """Only the steps after the prompt are wrong."""

    def _sample(self, sequence, logits):
        sequence.cache[:, :, 0] = 0
        return super()._sample(sequence, logits)


class NeverMasksAStop(Double):
    def start(self, task):
        return super().start(replace(task, least=0))
