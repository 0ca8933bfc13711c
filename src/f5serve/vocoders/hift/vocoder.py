"""HiFT's weights on the host, and the choice of how to run them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.nn.device import BF16_CAPABILITY
from f5serve.nn.fusion import fused_or_plain
from f5serve.nn.mel import MelSpec
from f5serve.nn.weights import with_weights
from f5serve.vocoders.base import Vocode, Vocoder
from f5serve.vocoders.hift.layers import recording_peaks
from f5serve.vocoders.hift.network import HiFTNetwork
from f5serve.vocoders.hift.source import source_noise
from f5serve.vocoders.hift.spec import HiFTSpec
from f5serve.vocoders.hift.weights import read_weights
from f5serve.vocoders.hift.windows import PlainRunner
from f5serve.vocoders.probe import VOCODER_BOUND, VOCODER_LENGTHS, vocoder_probe, worst_frame

if TYPE_CHECKING:
    from f5serve.vocoders.hift.fused import FusedRunner

KERNEL_BOUND = VOCODER_BOUND / 2  # so that what `open` chooses goes on to pass the parity check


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
        if device.type == "cuda" and torch.cuda.get_device_capability(device) >= BF16_CAPABILITY:  # and TF32
            return fastest(plain, VOCODER_LENGTHS)
        return plain

    @cached_property
    def _noise(self) -> Tensor:
        mix = self._weights["m_source.l_linear.weight"][0]
        return source_noise(limits.MAX_FRAMES * self.spec.hop, len(mix), causal=self.spec.causal) @ mix


def fastest(plain: PlainRunner, lengths: Sequence[int]) -> Vocode:
    """The kernels in float16, the kernels in float32, or `plain`: the first that is right at these lengths."""
    spec = plain.network.mel
    mels = [vocoder_probe(frames, spec).numpy() for frames in lengths]
    with recording_peaks(plain.network) as peaks:
        expected = [torch.from_numpy(plain(mel)).view(-1, spec.hop_length) for mel in mels]
    torch.cuda.empty_cache()  # of the plain model's working memory

    def fuse(dtype: torch.dtype) -> "FusedRunner":
        from f5serve.vocoders.hift.fused import FusedRunner

        return FusedRunner(plain, peaks, dtype)

    def error_of(fused: "FusedRunner") -> float:
        found = [torch.from_numpy(fused.run(mel)).view(-1, spec.hop_length) for mel in mels]
        return max(map(worst_frame, found, expected))

    half, full = partial(fuse, torch.float16), partial(fuse, torch.float32)
    return fused_or_plain("vocoder", plain, half, error_of, KERNEL_BOUND, wider=full)
