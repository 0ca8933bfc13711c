"""From speech tokens, the clip's mel and its speaker to the part of the network's input that no flow step changes."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.core import limits
from f5serve.families.cosyvoice.config import MEL, FlowSpec
from f5serve.families.cosyvoice.version import CODES
from f5serve.families.token_family import FRAMES_PER_TOKEN
from f5serve.nn.conformer import Conformer, ConformerSpec, distances

BEHIND = 2  # tokens that the second convolution reads


class TokenEncoder(nn.Module, ABC):
    """Its two convolutions are products over windows, which need no plan for each length."""

    def __init__(self, spec: FlowSpec) -> None:
        super().__init__()
        self.spec, dim = spec, spec.token_dim
        self.embedding = nn.Parameter(torch.empty(CODES + 1, dim))  # the last row is zeros, for no token
        self.ahead = nn.Linear(dim * (spec.lookahead + 1), spec.lookahead_dim)
        self.behind = nn.Linear(spec.lookahead_dim * (BEHIND + 1), dim)
        self.speaker = nn.Linear(spec.speaker_dim, MEL.channels)

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        """Move to the device of an engine that runs in `dtype`."""
        self.to(device)

    def forward(self, prompt: Tensor, tokens: Tensor, speaker: Tensor, length: Tensor, streamed: Tensor) -> Tensor:
        """The guided branch, for the rows of `prompt`. `tokens` go on for the look-ahead, and `length` have frames."""
        embedded = F.embedding(tokens, self.embedding)
        hidden = F.leaky_relu(self.ahead(embedded.unfold(0, self.spec.lookahead + 1, 1).flatten(1)))
        windows = F.pad(hidden, (0, 0, BEHIND, 0)).unfold(0, BEHIND + 1, 1).flatten(1)
        mu = self.frames(self.behind(windows) + embedded[: len(hidden)], length, streamed)[: len(prompt)]
        return self.join(prompt, mu, self.speaker(speaker).expand_as(mu))

    @abstractmethod
    def frames(self, features: Tensor, length: Tensor, streamed: Tensor) -> Tensor:
        """From a row for each token to [frames, channels]."""

    @abstractmethod
    def join(self, prompt: Tensor, mu: Tensor, speaker: Tensor) -> Tensor: ...

    def unguided(self) -> Tensor:
        """Every frame's conditions in the other branch, whose inputs are all zeros."""
        zeros = self.embedding.new_zeros(1, MEL.channels)
        return self.join(zeros, zeros, zeros)


class RepeatingEncoder(TokenEncoder):
    """CosyVoice 3's, with the conditions' share of the DiT's input layer."""

    def __init__(self, spec: FlowSpec) -> None:
        super().__init__(spec)
        self.input = nn.Linear(3 * MEL.channels, spec.estimator.condition_dim)

    def frames(self, features: Tensor, length: Tensor, streamed: Tensor) -> Tensor:
        return features[:, None].expand(-1, FRAMES_PER_TOKEN, -1).flatten(0, 1)

    def join(self, prompt: Tensor, mu: Tensor, speaker: Tensor) -> Tensor:
        return self.input(torch.cat([prompt, mu, speaker], dim=1))


class ConformerEncoder(TokenEncoder):
    """CosyVoice 2's."""

    def __init__(self, spec: FlowSpec, conformer: ConformerSpec) -> None:
        super().__init__(spec)
        self.conformer, self.output = Conformer(conformer), nn.Linear(conformer.dim, MEL.channels)

    def place(self, device: torch.device, dtype: torch.dtype) -> None:
        super().place(device, dtype)
        products = dtype if dtype == torch.float16 else torch.float32  # bfloat16 is too coarse for attention's scores
        self.conformer.narrow(products)
        self._sinusoids = distances(limits.MAX_FRAMES, self.conformer.spec.dim).to(device, products)

    def frames(self, features: Tensor, length: Tensor, streamed: Tensor) -> Tensor:
        block = torch.where(streamed, self.conformer.spec.block, length)
        return self.output(self.conformer(features, self._sinusoids, length, block))

    def join(self, prompt: Tensor, mu: Tensor, speaker: Tensor) -> Tensor:
        return torch.cat([mu, speaker, prompt], dim=1)


def token_encoder(spec: FlowSpec) -> TokenEncoder:
    return ConformerEncoder(spec, spec.conformer) if spec.conformer else RepeatingEncoder(spec)
