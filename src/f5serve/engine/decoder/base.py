"""What every engine of the language model answers, and how its KV cache is shared out."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from f5serve.nn.decoder import MAX_POSITIONS, DecoderSpec
from f5serve.nn.sampling import Sampling, TokenTask

PAGE = 128  # positions in a page of the cache
PIECE = 256  # a prompt is read in pieces of this many tokens, so that its neighbours never decide where it is cut
NOT_FINITE = -1  # in place of an output
GPU_CACHE_MB, CPU_CACHE_MB = 3_072, 512
MOST_PAGES = 1_024  # ample for a full batch, so a small model leaves the rest of that memory free
_GPU_SHARE = 16  # the cache takes at most one part in this many


class Feed(NamedTuple):
    """One sequence's rows in a step: a piece of its prompt, or its last output."""

    slot: int
    start: int
    stop: int
    samples: bool  # it reaches the end of what is known, so an output follows

    @classmethod
    def after(cls, slot: int, fed: int, prompt: int) -> "Feed":
        """The next, for a sequence that has been fed so many positions and has a prompt of this length."""
        stop = fed + 1 if fed >= prompt else min(fed + PIECE, prompt)
        return cls(slot, fed, stop, stop >= prompt)


class Outputs(NamedTuple):
    """A step's outputs, one for each feed that samples. They may still be on their way from the GPU."""

    tokens: Tensor
    copied: torch.cuda.Event | None = None

    def wait(self) -> list[int]:
        if self.copied:
            self.copied.synchronize()
        return self.tokens.tolist()


class Slots:
    """A running sequence holds a slot, and from its start all the pages that it could need. So none is ever evicted."""

    def __init__(self, count: int, pages: int) -> None:
        self.count, self.pages = count, pages
        self.max_positions = min(MAX_POSITIONS, pages * PAGE)
        self.held: dict[int, list[int]] = {}  # each slot's pages
        self._free_slots, self._free_pages = list(range(count)), list(range(pages))

    def has_room(self, task: TokenTask) -> bool:
        return bool(self._free_slots) and pages_for(task) <= len(self._free_pages)

    def take(self, task: TokenTask) -> int:
        slot = self._free_slots.pop()
        self.held[slot] = [self._free_pages.pop() for _ in range(pages_for(task))]
        return slot

    def free(self, slot: int) -> None:
        self._free_pages += self.held.pop(slot)
        self._free_slots.append(slot)


def pages_for(task: TokenTask) -> int:
    return ceil((len(task.prompt) + task.most) / PAGE)


def cache_pages(spec: DecoderSpec, dtype: torch.dtype, device: torch.device, slots: int) -> int:
    """How many fit the cache's memory, and could be used."""
    room = CPU_CACHE_MB << 20
    if device.type == "cuda":
        room = min(GPU_CACHE_MB << 20, torch.cuda.get_device_properties(device).total_memory // _GPU_SHARE)
    page_bytes = spec.depth * 2 * spec.kv_heads * PAGE * spec.head_dim * dtype.itemsize
    return min(room // page_bytes, MOST_PAGES, slots * MAX_POSITIONS // PAGE)


class DecoderEngine(Protocol):
    """Used by one thread at a time. A sequence gets the same bits alone and among any others."""

    spec: DecoderSpec
    sampling: Sampling
    device: torch.device
    precision: str
    slots: Slots
    prefill_budget: int  # the most prompt tokens in one step

    def start(self, task: TokenTask) -> int:
        """The task's slot. `slots` must have room for it."""
        ...

    def step(self, feeds: Sequence[Feed]) -> Outputs:
        """Without waiting for the GPU. Each output becomes its sequence's next input, even if it is a stop."""
        ...

    def logits(self) -> Tensor:
        """Those that the last step's outputs were drawn from, in float32. The next step may overwrite them."""
        ...

    def release(self, slot: int) -> None: ...
