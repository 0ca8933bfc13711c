"""Attention and position convolutions for streamed sequences, in plain PyTorch.

A streamed frame sees its own block and all earlier ones, so a finished block never changes. Later blocks read it from
a cache, whose slots each have the shape `DiTSpec.slot_shape`.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.nn.layout import GAP, Layout, Streamed


class Blockwise:
    """For one pass through the network. Sequences that are not streamed see all their frames."""

    def __init__(self, layout: Layout, block: int, cache: Tensor | None) -> None:
        """`cache` may be None if no sequence has a slot."""
        self._layout, self._block, self._cache = layout, block, cache
        self._layer = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """To be called once for each layer, in order."""
        results = []
        for streamed, (queries, keys, values) in self._sequences(query, key, value):
            mask = None
            if streamed:
                keys, values = (
                    self._with_past(streamed, self._layer, part, own.flatten(1)).unflatten(1, own.shape[1:])
                    for part, own in enumerate((keys, values))
                )
                blocks = torch.arange(len(keys), device=keys.device) // self._block
                mask = blocks[streamed.start :, None] >= blocks
            queries, keys, values = (each.transpose(0, 1)[None] for each in (queries, keys, values))
            results.append(F.scaled_dot_product_attention(queries, keys, values, mask)[0].transpose(0, 1))
        self._layer += 1
        return torch.cat(results)

    def convolve(self, convolutions: Sequence[nn.Module], x: Tensor) -> Tensor:
        """Each of the causal convolutions in turn, with Mish."""
        results = []
        for streamed, (own,) in self._sequences(x):
            frames = len(own)
            for part, convolution in enumerate(convolutions):
                read = self._with_past(streamed, -1, part, own) if streamed else own
                own = F.mish(convolution(F.pad(read.T, (2 * GAP, 0))[:, -frames - 2 * GAP :])).T
            results.append(own)
        return torch.cat(results)

    def _sequences(self, *packed: Tensor) -> Iterator[tuple[Streamed | None, tuple[Tensor, ...]]]:
        parts = zip(*(each.split(list(self._layout.lengths)) for each in packed), strict=True)
        return zip(self._layout.streamed, parts, strict=True)

    def _with_past(self, streamed: Streamed, layer: int, part: int, own: Tensor) -> Tensor:
        """Store the blocks of `own` [frames, width] that have a slot, and put the cached ones before it."""
        if not streamed.slots:
            return own
        assert self._cache is not None
        slots, cached = self._cache[:, layer, :, part, : own.shape[1]], streamed.start // self._block
        for slot, block in zip(streamed.slots[cached:], own.split(self._block), strict=False):
            slots[slot] = block
        return torch.cat([*(slots[slot] for slot in streamed.slots[:cached]), own])
