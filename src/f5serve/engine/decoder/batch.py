"""The running sequences and the rows of the current step, where kernels can read them. Only their contents change."""

from collections.abc import Sequence

import numpy as np
import torch

from f5serve.engine.decoder.base import PAGE, Feed
from f5serve.nn.decoder import MAX_POSITIONS
from f5serve.nn.sampling import TokenTask

# A slot's record, in int32: its prompt's length, its `least` and its pages. Then comes its tape, which has for each
# position the input id and the bits of the two draws for the output after it. The sampler writes the ids of outputs.
PAGES_AT = 2
TAPE_AT, TAPE_FIELDS = PAGES_AT + MAX_POSITIONS // PAGE, 3
RECORD = TAPE_AT + TAPE_FIELDS * MAX_POSITIONS


class Batch:
    def __init__(self, slots: int, capacity: int, device: torch.device) -> None:
        self.sequences = torch.zeros(slots, RECORD, dtype=torch.int32, device=device)
        self._step = torch.zeros(1 + capacity, 2, dtype=torch.int32, device=device)
        self.row_count, self.sampled_count = self._step[0, :1], self._step[0, 1:]
        self.rows = self._step[1:]  # each one's slot and position. Those that an output follows come first

    def start(self, slot: int, task: TokenTask, pages: Sequence[int]) -> None:
        prompt = len(task.prompt)
        staging = self._staging(TAPE_AT + TAPE_FIELDS * (prompt + task.most))
        record = staging.numpy()
        record[: PAGES_AT + len(pages)] = prompt, min(task.least, task.most), *pages
        tape = record[TAPE_AT:].reshape(-1, TAPE_FIELDS)
        tape[:prompt, 0] = task.prompt
        tape[prompt - 1 : -1, 1:] = task.draws().numpy().view(np.int32)
        self.sequences[slot, : len(record)].copy_(staging, non_blocking=True)

    def upload(self, feeds: Sequence[Feed]) -> tuple[int, int]:
        """Returns the number of rows, and of those that an output follows."""
        slots = [feed.slot for feed in feeds if feed.samples]
        positions = [feed.stop - 1 for feed in feeds if feed.samples]
        sampled = len(slots)
        for slot, start, stop, samples in feeds:
            if others := stop - start - samples:
                slots += [slot] * others
                positions += range(start, start + others)
        staging = self._staging(1 + len(slots), 2)
        step = staging.numpy()
        step[0], step[1:, 0], step[1:, 1] = (len(slots), sampled), slots, positions
        self._step[: len(step)].copy_(staging, non_blocking=True)
        return len(slots), sampled

    def _staging(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.int32, pin_memory=self._step.is_cuda)
