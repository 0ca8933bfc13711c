"""The plain decoder as an engine: for CPUs, for float32, and for GPUs that our kernels do not support."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from f5serve.engine.decoder.base import NOT_FINITE, PIECE, Feed, Outputs, Slots, cache_pages
from f5serve.nn.decoder import Decoder, LanguageModel, causal_attention
from f5serve.nn.sampling import TokenTask, choose

CPU_SLOTS, GPU_SLOTS = 8, 32
# Libraries choose their order of summation by a product's shape. So outputs are fed back in tiles of a fixed number of
# rows. On a CPU the padding would slow a lone sequence.
CPU_TILE, GPU_TILE = 1, 16


@dataclass
class _Sequence:
    least: int
    draws: Tensor
    ids: list[int]
    cache: Tensor  # [depth, keys and values, positions, kv_heads, head_dim]
    outputs: list[int] = field(default_factory=list)


class EagerDecoder:
    precision = "fp32"

    def __init__(self, model: LanguageModel, device: torch.device, slots: Slots | None = None) -> None:
        self.spec, self.sampling, self.device = model.spec, model.sampling, device
        on_gpu = device.type == "cuda"
        count, self._tile = (GPU_SLOTS, GPU_TILE) if on_gpu else (CPU_SLOTS, CPU_TILE)
        self.slots = slots or Slots(count, cache_pages(model.spec, torch.float32, device, count))
        self.prefill_budget = 2 * PIECE if on_gpu else PIECE
        self._decoder = Decoder(model, device)
        self._sequences: dict[int, _Sequence] = {}
        self._logits: list[Tensor] = []

    def start(self, task: TokenTask) -> int:
        spec = self.spec
        shape = spec.depth, 2, len(task.prompt) + task.most, spec.kv_heads, spec.head_dim
        sequence = _Sequence(task.least, task.draws(), list(task.prompt), torch.empty(shape, device=self.device))
        self._sequences[slot := self.slots.take(task)] = sequence
        return slot

    @torch.inference_mode()
    def step(self, feeds: Sequence[Feed]) -> Outputs:
        single = [feed for feed in feeds if feed.stop - feed.start == 1]
        tiles = [single[first : first + self._tile] for first in range(0, len(single), self._tile)]
        logits: dict[Feed, Tensor] = {}
        for group in tiles + [[feed] for feed in feeds if feed.stop - feed.start > 1]:
            logits.update(zip(group, self._run(group).cpu(), strict=False))
        sampled = [feed for feed in feeds if feed.samples]
        self._logits = [logits[feed] for feed in sampled]
        return Outputs(torch.tensor([self._sample(self._sequences[feed.slot], logits[feed]) for feed in sampled]))

    def logits(self) -> Tensor:
        return torch.stack(self._logits) if self._logits else torch.empty(0, self.spec.outputs)

    def release(self, slot: int) -> None:
        del self._sequences[slot]
        self.slots.free(slot)

    def _run(self, feeds: list[Feed]) -> Tensor:
        """The logits after each, for a tile of single rows or for one piece of a prompt."""
        sequences, length = [self._sequences[feed.slot] for feed in feeds], feeds[0].stop - feeds[0].start
        rows = [
            (sequence.ids[position], position)
            for feed, sequence in zip(feeds, sequences, strict=True)
            for position in range(feed.start, feed.stop)
        ]
        ids, positions = torch.tensor(rows + [(0, 0)] * (self._tile - len(rows))).T

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            attn_out, new = torch.zeros_like(queries), torch.stack([keys, values])
            for index, (feed, sequence) in enumerate(zip(feeds, sequences, strict=True)):
                own, cache = slice(index * length, (index + 1) * length), sequence.cache[layer, :, : feed.stop]
                cache[:, feed.start :] = new[:, own]
                attn_out[own] = causal_attention(queries[own], *cache)
            return attn_out

        hidden = self._decoder.hidden(ids, positions, attend)
        return self._decoder.head(hidden if length == 1 else hidden[length - 1 : length])

    def _sample(self, sequence: _Sequence, logits: Tensor) -> int:
        output, draws = NOT_FINITE, sequence.draws[len(sequence.outputs)].tolist()
        if logits.isfinite().all():
            output = choose(logits, sequence.outputs, sequence.least, draws, self.sampling)
        sequence.outputs.append(output)
        sequence.ids.append(self.spec.input_for(max(output, 0)))
        return output
