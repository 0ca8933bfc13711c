"""HiFT a window at a time, so that a stream's history is not decoded again and a long mel takes little memory."""

from collections.abc import Iterator

import numpy as np
import torch

from f5serve.vocoders.base import check_span
from f5serve.vocoders.convolutional.windows import Window, split
from f5serve.vocoders.hift.network import HiFTNetwork
from f5serve.vocoders.hift.spec import HiFTSpec

WINDOW_FRAMES = 478  # with the stock context and lookahead, about 512


def windows(spec: HiFTSpec, frames: int, start: int) -> Iterator[Window]:
    return split(frames, start, WINDOW_FRAMES, spec.context, spec.lookahead, spec.hop)


class PlainRunner:
    """A `Vocode` in plain PyTorch, on any device."""

    def __init__(self, network: HiFTNetwork, device: torch.device) -> None:
        self.network, self.device = network.to(device), device
        # Short work, so it goes ahead of the DiT's.
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def __call__(self, mel: np.ndarray, /, start: int = 0) -> np.ndarray:
        check_span(mel.shape[1], start)
        with torch.inference_mode(), torch.cuda.stream(self.stream):
            whole = torch.tensor(mel, dtype=torch.float32, device=self.device)[None]
            levels = self.network.levels(whole)
            parts = [
                self.network.decode(whole.narrow(2, each.first, each.frames), levels, each.first)[0, each.kept]
                for each in windows(self.network.spec, mel.shape[1], start)
            ]
            return torch.cat(parts).cpu().numpy()
