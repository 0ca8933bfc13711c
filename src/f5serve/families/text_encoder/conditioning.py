"""The text encoder, which makes the part of the DiT's input that stays the same at every flow step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from f5serve.core import limits
from f5serve.families.base import FlowTask
from f5serve.families.text_encoder.spec import TextSpec
from f5serve.nn.dit import EPS, position_angles
from f5serve.nn.fusion import Forward, fused_or_plain
from f5serve.nn.graphs import LENGTH_BUCKETS, Graphs, bucket_for

_INDEX_COLUMNS = 3  # the fields of `Conditions` after the prompt; float32 holds them exactly
_PROBE_FRAMES = 640
_ROUNDINGS = 8  # by which the kernels may differ from PyTorch, which rounds after every operation


class Conditions(NamedTuple):
    """One chunk's inputs, a row for each frame. Rows past its end are padding, and change nothing."""

    prompt: Tensor  # [rows, channels] the reference's mel, then zeros
    tokens: Tensor  # [rows] token ids plus one, then 0, the filler
    source: Tensor  # [rows] the row of encoded text that each frame reads
    inside: Tensor  # [rows] false in the padding


def lay_out(spec: TextSpec, prompt: Tensor, tokens: Sequence[int], frames: int, rows: int | None = None) -> Conditions:
    """Conditions on the CPU for `frames` frames, no fewer than the prompt's or the tokens, padded to `rows`."""
    packed = torch.empty(rows or frames, spec.channels + _INDEX_COLUMNS)
    _pack(spec, prompt, tokens, frames, packed.numpy())
    return _unpacked(packed)


def _pack(spec: TextSpec, prompt: Tensor, tokens: Sequence[int], frames: int, out: np.ndarray) -> None:
    """`Conditions` side by side. PyTorch would wake a pool of threads for this, and a copy would fault in new pages."""
    mel, (ids, source, inside) = out[:, :-_INDEX_COLUMNS], out[:, -_INDEX_COLUMNS:].T
    out.fill(0)
    mel[: len(prompt)] = prompt.numpy()
    ids[: len(tokens)] = np.asarray(tokens) + 1
    source[:], inside[:frames] = np.arange(len(out)), 1
    if spec.text_upsampling and len(tokens):
        # Every token gets an even share of the frames, and the last ones take what is left over.
        share, left_over = divmod(frames, len(tokens))
        order = np.arange(len(tokens))
        source[:frames] = np.repeat(order, share + (order >= len(tokens) - left_over))


def _unpacked(packed: Tensor) -> Conditions:
    tokens, source, inside = packed[:, -_INDEX_COLUMNS:].long().unbind(1)
    return Conditions(packed[:, :-_INDEX_COLUMNS], tokens, source, inside != 0)


class TextBlock(nn.Module):
    """ConvNeXt V2."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(dim, dim, 7, padding=3, groups=dim)
        self.norm = nn.LayerNorm(dim, EPS)
        self.expand = nn.Linear(dim, 2 * dim)
        self.grn_gamma = nn.Parameter(torch.zeros(2 * dim))
        self.grn_beta = nn.Parameter(torch.zeros(2 * dim))
        self.contract = nn.Linear(2 * dim, dim)

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        hidden = F.gelu(self.expand(self.norm(self.depthwise(x.mT).mT)))
        # The global response norm is taken over time, so padding must stay out of it.
        energy = torch.linalg.vector_norm(torch.where(inside, hidden, 0), dim=1, keepdim=True, dtype=torch.float32)
        gain = 1 + self.grn_gamma * energy / (energy.mean(dim=-1, keepdim=True) + EPS)
        return x + self.contract(torch.addcmul(self.grn_beta, hidden, gain.to(hidden.dtype)))


class TextEncoder(nn.Module):
    def __init__(self, spec: TextSpec) -> None:
        super().__init__()
        self.spec = spec
        # Left unfilled: its random start would import the compiler, which takes seconds, even on the meta device.
        self.embedding = nn.Embedding.from_pretrained(torch.empty(spec.vocab_size + 1, spec.text_dim))
        self.blocks = nn.ModuleList(TextBlock(spec.text_dim) for _ in range(spec.text_layers))
        self.input = nn.Linear(spec.channels + spec.text_dim, spec.dim)  # the prompt's columns, then the text's

    def forward(self, prompt: Tensor, tokens: Tensor, source: Tensor, inside: Tensor) -> Tensor:
        """`Conditions` to [2, rows, dim]: the branch that has the prompt and text, then the unguided one."""
        text = self.embedded(tokens)
        if self.blocks:
            kept = (tokens != 0 if self.spec.text_masking else inside)[:, None]
            text = torch.where(kept, text + self.positions(len(tokens)), 0)
            for block in self.blocks:
                text = torch.where(kept, block(text, inside[:, None]), 0)
        prompts = torch.stack([prompt, torch.zeros_like(prompt)]).to(text.dtype)
        return self.input(torch.cat([prompts, text[:, source]], dim=-1))

    def embedded(self, tokens: Tensor) -> Tensor:
        both = tokens.expand(2, -1) if self.spec.keeps_text else F.pad(tokens[None], (0, 0, 0, 1))
        return self.embedding(both)

    def positions(self, rows: int) -> Tensor:
        weight = self.embedding.weight
        angles = position_angles(torch.arange(rows, device=weight.device), self.spec.text_dim)
        return torch.cat([angles.cos(), angles.sin()], dim=-1).to(weight.dtype)


def fastest(plain: TextEncoder, frames: int = _PROBE_FRAMES) -> Forward:
    """The kernels, if they run here and agree with `plain` on a text."""
    spec, weight = plain.spec, plain.embedding.weight
    tokens = [index % spec.vocab_size for index in range(frames // 7)]
    probe = [each.to(weight.device) for each in lay_out(spec, torch.ones(1, spec.channels), tokens, frames)]

    def fuse() -> Forward:
        from f5serve.families.text_encoder.fused import FusedTextEncoder

        return FusedTextEncoder(plain)

    def error_of(fused: Forward) -> float:
        found, expected = fused(*probe).float(), plain(*probe).float()
        return float((found - expected).norm() / expected.norm())

    bound = _ROUNDINGS * torch.finfo(weight.dtype).eps
    return fused_or_plain("text encoder", plain, fuse, error_of, bound)


class TextConditioning:
    """Runs the text encoder beside any engine: as it is, or in CUDA graphs. A task's `conditions` are its token ids."""

    def __init__(self, encoder: TextEncoder, device: torch.device, *, graphs: bool) -> None:
        self._encoder, self._device, self._graphed = encoder, device, graphs
        self._width = encoder.spec.channels + _INDEX_COLUMNS
        self._forward: Forward = encoder
        if graphs and encoder.blocks and encoder.embedding.weight.dtype != torch.float32:
            with torch.cuda.device(device):
                self._forward = fastest(encoder)
        if graphs:
            self._rows = torch.zeros(limits.MAX_FRAMES, self._width, device=device)
            self._graphs = Graphs(lambda bucket: self._run(self._rows[:bucket]), LENGTH_BUCKETS, device)

    def prepare(self, task: FlowTask) -> Tensor:
        """Its conditions cross to the device in one copy."""
        count = bucket_for(task.frames, LENGTH_BUCKETS) if self._graphed else task.frames
        rows = torch.empty(count, self._width, pin_memory=self._graphed)
        _pack(self._encoder.spec, task.prompt, task.conditions, task.frames, rows.numpy())
        return rows

    def encode(self, prepared: Tensor, task: FlowTask) -> Tensor:
        if self._graphed:
            self._rows[: len(prepared)].copy_(prepared, non_blocking=True)
            both = self._graphs.replay(task.frames)
        else:
            both = self._run(prepared.to(self._device))
        return torch.cat(both[: task.branches, : task.frames].unbind())

    def _run(self, rows: Tensor) -> Tensor:
        return self._forward(*_unpacked(rows))
