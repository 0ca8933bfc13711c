"""The text encoder in five launches a block, in place of about twenty."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from f5serve.core import limits
from f5serve.families.text_encoder import kernels

_SUMMED_ROWS, _SUMMED_COLUMNS, _SCALED_ROWS = 128, 32, 8  # in a program
_ALIGNMENT = 8  # of a GEMM's rows, below which cuBLAS takes three times as long


class FusedTextEncoder:
    """Called as the `TextEncoder` that it is made from, which must have blocks."""

    def __init__(self, plain: Any) -> None:
        self._plain, weight = plain, plain.input.weight
        self._positions = plain.positions(limits.MAX_FRAMES)
        self._tables = [_table(block) for block in plain.blocks]
        self._padding = -weight.shape[1] % _ALIGNMENT
        self._input = F.pad(weight, (self._padding, 0))

    def __call__(self, prompt: Tensor, tokens: Tensor, source: Tensor, inside: Tensor) -> Tensor:
        plain, rows, dim = self._plain, len(tokens), self._plain.spec.text_dim
        kept = tokens != 0 if plain.spec.text_masking else inside
        x = plain.embedded(tokens) + self._positions[:rows]
        width, tiles = 2 * dim, triton.cdiv(rows, _SUMMED_ROWS)
        squares = torch.empty(2, tiles, width, device=x.device)
        for block, table in zip(plain.blocks, self._tables, strict=True):
            normed, residual, taps = torch.empty_like(x), torch.empty_like(x), block.depthwise.kernel_size[0]
            kernels.convolve_and_norm[(rows, 2)](
                x, kept, table, normed, residual, rows, dim, taps, triton.next_power_of_2(dim), num_warps=2
            )
            hidden = block.expand(normed)
            kernels.activate[(triton.cdiv(width, _SUMMED_COLUMNS), tiles, 2)](
                hidden, inside, squares, rows, width, _SUMMED_ROWS, _SUMMED_COLUMNS
            )
            kernels.respond[(triton.cdiv(rows, _SCALED_ROWS), 2)](
                hidden, squares, block.grn_gamma, rows, tiles, width, _SCALED_ROWS, triton.next_power_of_2(width)
            )
            x = residual.flatten(0, 1).addmm_(hidden.flatten(0, 1), block.contract.weight.T).view_as(x)
        prompts = F.pad(prompt[None].to(x.dtype), (self._padding, 0, 0, 0, 0, 1))
        text = torch.where(kept[:, None], x, 0)[:, source]
        return F.linear(torch.cat([prompts, text], dim=-1), self._input, plain.input.bias)


def _table(block: Any) -> Tensor:
    """In float32. The response norm's shift goes through the last layer, and joins its bias."""
    added = block.contract.bias + (block.contract.weight.float() * block.grn_beta).sum(dim=1)
    return torch.stack(
        [*block.depthwise.weight[:, 0].T, block.depthwise.bias, block.norm.weight, block.norm.bias, added]
    )
