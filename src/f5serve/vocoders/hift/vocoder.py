"""HiFT's weights on the host, and the choice of how to run them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.nn.mel import MelSpec
from f5serve.nn.weights import with_weights
from f5serve.vocoders.base import Vocode, Vocoder
from f5serve.vocoders.convolutional.choice import FusedVocode, has_kernels, narrowest
from f5serve.vocoders.convolutional.layers import Peaks
from f5serve.vocoders.hift.network import HiFTNetwork
from f5serve.vocoders.hift.source import source_noise
from f5serve.vocoders.hift.spec import HiFTSpec
from f5serve.vocoders.hift.weights import read_weights
from f5serve.vocoders.hift.windows import PlainRunner
from f5serve.vocoders.probe import VOCODER_LENGTHS


class HiFT(Vocoder):
    exportable = False
    why_not_exportable = "HiFT computes its pitch and its phase in float64, which TensorRT lacks"

    def __init__(self, spec: HiFTSpec, mel: MelSpec, weights: Mapping[str, Tensor], source: Path) -> None:
        """`weights` are from the file at `source`, under the published names."""
        if spec.hop != mel.hop_length:
            raise InputError(
                f"The vocoder in {source} makes {spec.hop} samples a frame, the product of upsample_rates and hop_len, "
                f"but the mel's hop is {mel.hop_length}"
            )
        if mel.sample_rate == 22_050:
            raise InputError(f"The vocoder in {source} is for 22,050 Hz, where HiFT's source is not supported")
        self.spec, self.mel, self.lookahead = spec, mel, spec.lookahead
        self._weights = read_weights(spec, mel, weights, source)
        self.fingerprint = digest_of(file_digest(source), spec, mel)

    def reference(self) -> HiFTNetwork:
        noise = self._noise
        return with_weights(lambda: HiFTNetwork(self.spec, self.mel, noise), self._weights)

    def open(self, device: torch.device) -> Vocode:
        plain = PlainRunner(self.reference(), device)
        return fastest(plain, VOCODER_LENGTHS) if has_kernels(device) else plain

    @cached_property
    def _noise(self) -> Tensor:
        mix = self._weights["m_source.l_linear.weight"][0]
        return source_noise(limits.MAX_FRAMES * self.spec.hop, len(mix), causal=self.spec.causal) @ mix


def fastest(plain: PlainRunner, lengths: Sequence[int]) -> Vocode:
    def fuse(peaks: Peaks, dtype: torch.dtype) -> FusedVocode:
        from f5serve.vocoders.hift.fused import FusedRunner

        return FusedRunner(plain, peaks, dtype)

    return narrowest(plain, plain.network, plain.network.mel, lengths, fuse)
