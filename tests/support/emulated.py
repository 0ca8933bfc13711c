"""The fused kernels' arithmetic in plain PyTorch, since their interpreter is too slow for a model that speaks."""

from dataclasses import asdict
from functools import partial

import torch
import torch.nn.functional as F

from f5serve.core import limits
from f5serve.engine.cuda.fp8_choice import choose_fp8
from f5serve.engine.cuda.layers import FP8, FP8_MAX, fp8_linear
from f5serve.engine.cuda.modulation import Modulation
from f5serve.engine.cuda.ranges import fp8_gains, with_values_in_range
from f5serve.engine.eager import EagerEngine, plain_dit

CPU = torch.device("cpu")


class EmulatedEngine(EagerEngine):
    """The blocks' GEMMs have the fused network's types, ranges and scales, in `fp16` or `fp8`. The rest is float32."""

    def __init__(self, network, precision, float16_layers=None):
        super().__init__(network, CPU, "fp32", limits.MIN_FRAME_BUDGET)
        modulations = Modulation(plain_dit(network), CPU, torch.float16).spread()
        self.precision, self._dit = precision, with_values_in_range(self._dit, modulations)
        if precision == "fp8" and float16_layers is None:
            float16_layers = choose_fp8(self._dit, modulations).float16_layers
        for index, (block, modulation) in enumerate(zip(self._dit.blocks, modulations, strict=True)):
            for name, gain in asdict(fp8_gains(block, modulation)).items():
                layer = getattr(block, name)
                if precision == "fp8" and (index, name) not in float16_layers:
                    narrow = fp8_linear(layer, CPU, gain)
                    layer.forward = partial(_in_fp8, narrow.weight.float() * narrow.scale[:, None], layer.bias, gain)
                else:
                    layer.forward = partial(_in_float16, layer.weight.half().float(), layer.bias)


def _in_fp8(weight, bias, gain, x):
    return F.linear((x * gain).clamp(-FP8_MAX, FP8_MAX).to(FP8).float(), weight, bias).half().float()


def _in_float16(weight, bias, x):
    return F.linear(x.half().float(), weight, bias).half().float()
