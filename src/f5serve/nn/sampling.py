"""How a speech token is chosen from the language model's logits."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    """Repetition-aware sampling: draw from the nucleus, and draw again from everything if that token is a recent one.

    Each draw takes the first token at which the running sum of probabilities passes a uniform number times their
    total: likeliest first in the nucleus, and in the order of their ids in the second draw.
    """

    top_k: int
    top_p: float  # a token is in the nucleus while the mass before it is under this
    window: int  # how many of the last outputs are recent; 0 for no second draw
    repeats: int  # how often a token must be among them
    stops: range  # the outputs that end the speech


@dataclass(frozen=True)
class TokenTask:
    prompt: tuple[int, ...]  # input ids
    least: int  # every stop is masked until there are this many outputs
    most: int
    seed: int

    def draws(self) -> Tensor:
        """[most, 2] uniform numbers, for each output's two draws. From the CPU, so that no neighbour affects them."""
        return torch.rand(self.most, 2, generator=torch.Generator().manual_seed(self.seed))
