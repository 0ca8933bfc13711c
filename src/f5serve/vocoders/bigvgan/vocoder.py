"""BigVGAN's weights on the host, and the choice of how to run them."""

from pathlib import Path
from typing import Any

import torch

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.nn.weights import with_weights
from f5serve.vocoders.base import Vocode, Vocoder
from f5serve.vocoders.bigvgan.network import BigVGANNetwork
from f5serve.vocoders.bigvgan.runner import fastest, plain_runner
from f5serve.vocoders.bigvgan.spec import MEL, read_spec
from f5serve.vocoders.bigvgan.weights import read_weights
from f5serve.vocoders.convolutional.choice import has_kernels
from f5serve.vocoders.probe import VOCODER_LENGTHS


class BigVGAN(Vocoder):
    mel = MEL

    def __init__(self, contents: dict[str, Any], path: Path, config: Path) -> None:
        """`contents` are those of the file at `path`."""
        self.spec = read_spec(config)
        self._weights = read_weights(self.spec, contents, path)
        self.fingerprint = digest_of(file_digest(path), self.spec.stock_config())

    def reference(self) -> BigVGANNetwork:
        return with_weights(lambda: BigVGANNetwork(self.spec), self._weights)

    def open(self, device: torch.device) -> Vocode:
        network = self.reference()
        return fastest(network, device, VOCODER_LENGTHS) if has_kernels(device) else plain_runner(network, device)
