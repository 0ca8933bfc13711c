"""BigVGAN as a `Vocode`, a window at a time, so that a long mel takes little memory."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from f5serve.core import limits
from f5serve.nn.graphs import LENGTH_BUCKETS, bucket_for
from f5serve.vocoders.base import Vocode, check_span, plain_vocode
from f5serve.vocoders.bigvgan.network import BigVGANNetwork
from f5serve.vocoders.bigvgan.spec import MEL
from f5serve.vocoders.convolutional.choice import FusedVocode, narrowest
from f5serve.vocoders.convolutional.layers import Peaks
from f5serve.vocoders.convolutional.windows import split
from f5serve.vocoders.graphed import GraphedVocoder

WINDOW_FRAMES = 948  # with the stock reach on each side, 1,024


def plain_runner(network: BigVGANNetwork, device: torch.device) -> Vocode:
    return partial(_in_windows, plain_vocode(network, device, MEL.hop_length), network.spec.reach)


def fastest(network: BigVGANNetwork, device: torch.device, lengths: Sequence[int]) -> Vocode:
    plain = plain_runner(network, device)
    return narrowest(plain, network, MEL, lengths, partial(FusedRunner, plain, network, device))


class FusedRunner(FusedVocode):
    def __init__(
        self, plain: Vocode, network: BigVGANNetwork, device: torch.device, peaks: Peaks, dtype: torch.dtype
    ) -> None:
        from f5serve.vocoders.bigvgan.fused import FusedBigVGAN

        self.dtype, self._plain, self._reach = dtype, plain, network.spec.reach
        widest = bucket_for(min(WINDOW_FRAMES + 2 * self._reach, limits.MAX_FRAMES), LENGTH_BUCKETS)
        buckets = [each for each in LENGTH_BUCKETS if each <= widest]
        self._window = GraphedVocoder(FusedBigVGAN(network, peaks, dtype), MEL, 0, buckets, device)

    def run(self, mel: np.ndarray, start: int = 0) -> np.ndarray:
        return _in_windows(self._window, self._reach, mel, start)


def _in_windows(vocode: Vocode, reach: int, mel: np.ndarray, start: int = 0) -> np.ndarray:
    check_span(frames := mel.shape[1], start)
    windows = split(frames, start, WINDOW_FRAMES, reach, reach, MEL.hop_length)
    return np.concatenate([vocode(mel[:, each.first : each.first + each.frames])[each.kept] for each in windows])
