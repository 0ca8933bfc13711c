"""How a speech token is chosen from the language model's logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    """Repetition-aware sampling: draw from the nucleus, and if that token is a recent one, from the whole distribution.

    Each draw takes the first token at which the running sum of probabilities passes a uniform number times their
    total: likeliest first in the nucleus, and in the order of their ids in the second draw.
    """

    top_k: int
    top_p: float  # a token is in the nucleus while the mass before it is under this
    window: int  # how many of the last outputs are recent; 0 for no second draw
    repeats: int  # how often a token must be among them
    stops: range  # the outputs that end the speech
    bans: bool = True  # the second draw leaves out the first's token


@dataclass(frozen=True)
class TokenTask:
    prompt: tuple[int, ...]  # input ids
    least: int  # every stop is masked until there are this many outputs
    most: int
    seed: int

    def draws(self) -> Tensor:
        """[most, 2] uniform numbers, for each output's two draws. From the CPU, so that no neighbour affects them."""
        return torch.rand(self.most, 2, generator=torch.Generator().manual_seed(self.seed))


def choose(logits: Tensor, outputs: Sequence[int], least: int, draws: Sequence[float], rule: Sampling) -> int:
    """The output that follows `outputs`, from finite logits on the CPU. Of equal logits, the lower id comes first."""
    logits = logits.to(torch.float64, copy=True)
    if len(outputs) < least:
        logits[rule.stops.start : rule.stops.stop] = -torch.inf
    few = (logits >= logits.topk(min(rule.top_k, len(logits))).values[-1]).nonzero()[:, 0]
    ids = few[logits[few].argsort(descending=True, stable=True)[: rule.top_k]]
    likeliest = logits.softmax(dim=0)[ids]
    token = int(ids[_draw(likeliest[likeliest.cumsum(dim=0) - likeliest < rule.top_p], draws[0])])
    if not rule.window or outputs[-rule.window :].count(token) < rule.repeats:
        return token
    if rule.bans:
        logits[token] = -torch.inf
    return _draw(logits.softmax(dim=0), draws[1]) if logits.isfinite().any() else token


def _draw(probabilities: Tensor, uniform: float) -> int:
    running = probabilities.cumsum(dim=0)
    return int((running <= uniform * running[-1]).sum())
