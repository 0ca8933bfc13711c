"""From speech tokens, the clip's mel and its speaker to the part of the DiT's input that no flow step changes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.core import limits
from f5serve.families.base import FlowTask
from f5serve.families.cosyvoice.config import CODES, FlowSpec
from f5serve.families.token_family import FRAMES_PER_TOKEN
from f5serve.nn.device import true_float32
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for

BEHIND = 2  # tokens that the second convolution reads


class TokenEncoder(nn.Module):
    """Its two convolutions are products over windows, which need no plan for each length."""

    def __init__(self, spec: FlowSpec) -> None:
        super().__init__()
        self.spec, channels = spec, spec.dit.channels
        self.embedding = nn.Parameter(torch.empty(CODES + 1, channels))  # the last row is zeros, for no token
        self.ahead = nn.Linear(channels * (spec.lookahead + 1), spec.lookahead_dim)
        self.behind = nn.Linear(spec.lookahead_dim * (BEHIND + 1), channels)
        self.speaker = nn.Linear(spec.speaker_dim, channels)
        self.input = nn.Linear(3 * channels, spec.dit.dim)

    def forward(self, prompt: Tensor, tokens: Tensor, speaker: Tensor) -> Tensor:
        """The guided branch, [frames, dim], for the rows of `prompt`. `tokens` go on for the look-ahead."""
        embedded = F.embedding(tokens, self.embedding)
        hidden = F.leaky_relu(self.ahead(embedded.unfold(0, self.spec.lookahead + 1, 1).flatten(1)))
        windows = F.pad(hidden, (0, 0, BEHIND, 0)).unfold(0, BEHIND + 1, 1).flatten(1)
        mu = self.behind(windows) + embedded[: len(hidden)]
        mu = mu[:, None].expand(-1, FRAMES_PER_TOKEN, -1).flatten(0, 1)[: len(prompt)]
        return self.input(torch.cat([prompt, mu, self.speaker(speaker).expand_as(mu)], dim=1))


class TokenConditioning:
    """Runs the encoder in float32 beside any engine: as it is, or in CUDA graphs."""

    def __init__(self, encoder: TokenEncoder, device: torch.device, dtype: torch.dtype, *, graphs: bool) -> None:
        self._encoder, self._spec, self._device, self._dtype = encoder.to(device), encoder.spec, device, dtype
        self._unguided = encoder.input.bias.to(dtype)  # all its inputs are zeros
        self._graphed = graphs
        if graphs:
            self._packed = torch.zeros(sum(self._sizes(limits.MAX_FRAMES)), device=device)
            with true_float32():
                self._graphs = Graphs(lambda bucket: self._run(self._packed, bucket), LENGTH_BUCKETS, device)

    def prepare(self, task: FlowTask) -> Tensor:
        """The speaker, the tokens and the prompt end to end, to cross in one copy. Float32 holds a token exactly."""
        sizes = self._sizes(bucket_for(task.frames, LENGTH_BUCKETS) if self._graphed else task.frames)
        packed = torch.empty(sum(sizes), pin_memory=self._graphed)
        # In numpy, since PyTorch would wake a pool of threads for it.
        speaker, tokens, prompt = (part.numpy() for part in packed.split(sizes))
        known, mel = task.conditions.tokens[: len(tokens)], task.prompt.numpy().reshape(-1)
        speaker[:] = task.conditions.speaker.numpy()
        tokens[: len(known)], tokens[len(known) :] = known, CODES
        prompt[: len(mel)], prompt[len(mel) :] = mel, 0
        return packed

    def encode(self, prepared: Tensor, task: FlowTask) -> Tensor:
        if self._graphed:
            self._packed[: len(prepared)].copy_(prepared, non_blocking=True)
            guided = self._graphs.replay(task.frames)[: task.frames]
        else:
            guided = self._run(prepared.to(self._device), task.frames)
        return torch.cat([guided, self._unguided.expand_as(guided)][: task.branches])

    def _sizes(self, frames: int) -> list[int]:
        spec = self._spec
        return [spec.speaker_dim, -(-frames // FRAMES_PER_TOKEN) + spec.lookahead, frames * spec.dit.channels]

    def _run(self, packed: Tensor, frames: int) -> Tensor:
        sizes = self._sizes(frames)
        speaker, tokens, prompt = packed[: sum(sizes)].split(sizes)
        return self._encoder(prompt.view(frames, -1), tokens.long(), speaker).to(self._dtype)
