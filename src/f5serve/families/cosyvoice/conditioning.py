"""The token encoder beside any engine: as it is, or in CUDA graphs."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from f5serve.core import limits
from f5serve.families.base import FlowTask
from f5serve.families.cosyvoice.config import MEL
from f5serve.families.cosyvoice.encoder import TokenEncoder
from f5serve.families.cosyvoice.version import CODES
from f5serve.families.token_family import FRAMES_PER_TOKEN
from f5serve.nn.device import true_float32
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for

_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's would compile a plan for each bucket
_HEADER = 4  # the length and whether it is streamed, padded so that what follows stays aligned


class TokenConditioning:
    def __init__(self, encoder: TokenEncoder, device: torch.device, dtype: torch.dtype, *, graphs: bool) -> None:
        self._encoder, self._spec, self._device, self._dtype = encoder, encoder.spec, device, dtype
        encoder.place(device, dtype)
        self._unguided = encoder.unguided().to(dtype)
        self._graphed = graphs
        if graphs:
            self._packed = torch.zeros(sum(self._sizes(limits.MAX_FRAMES)), device=device)
            self._packed[0] = 1
            with true_float32(), sdpa_kernel(_ATTENTION):
                self._graphs = Graphs(lambda bucket: self._run(self._packed, bucket), LENGTH_BUCKETS, device)

    def prepare(self, task: FlowTask) -> Tensor:
        """The encoder's inputs end to end, to cross in one copy. Float32 holds a token exactly."""
        sizes = self._sizes(bucket_for(task.frames, LENGTH_BUCKETS) if self._graphed else task.frames)
        packed = torch.empty(sum(sizes), pin_memory=self._graphed)
        # In numpy, since PyTorch would wake a pool of threads for it.
        header, speaker, tokens, prompt = (part.numpy() for part in packed.split(sizes))
        known, mel = task.conditions.tokens[: len(tokens)], task.prompt.numpy().reshape(-1)
        header[:2] = _tokens_in(task.frames), task.streamed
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
        return [_HEADER, self._spec.speaker_dim, _tokens_in(frames) + self._spec.lookahead, frames * MEL.channels]

    def _run(self, packed: Tensor, frames: int) -> Tensor:
        sizes = self._sizes(frames)
        header, speaker, tokens, prompt = packed[: sum(sizes)].split(sizes)
        length, streamed = header[:1].long(), header[1:2].bool()
        return self._encoder(prompt.view(frames, -1), tokens.long(), speaker, length, streamed).to(self._dtype)


def _tokens_in(frames: int) -> int:
    return -(-frames // FRAMES_PER_TOKEN)
