"""Compare an engine or a vocoder with the plain model in float32, on the same device and the same weights.

Errors are those of the worst frame. A leak between sequences touches a few frames at their ends, and hides in a mean.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from f5serve.checkpoint.load import Checkpoint
from f5serve.checkpoint.vocoder import VocoderCheckpoint
from f5serve.core import limits
from f5serve.engine.conditioning import Conditioning
from f5serve.engine.eager import EagerEngine
from f5serve.engine.probes import Probe, speech_mel
from f5serve.engine.seam import Engine
from f5serve.engine.selection import Report, Row
from f5serve.model.conditioner import Conditioner, lay_out
from f5serve.model.layout import Layout
from f5serve.model.vocos import Vocos
from f5serve.model.weights import with_weights

BOUNDS = {"fp32": 2e-3, "fp16": 4e-2, "fp8": 4e-1}
# Weights can be so sensitive that no float16 engine keeps to its bound. It then widens to a multiple of the plain
# model's own error in float16, up to a limit.
FP16_SLACK, FP16_WIDEST_BOUND = 3, 2e-1
NEIGHBOUR_BOUND = 1e-4  # at any precision, since rounding does not depend on the neighbours either
VOCODER_BOUND = 2e-2
VOCODER_LENGTHS = (limits.MIN_SPEECH_FRAMES, 600, 777, limits.MAX_FRAMES)

SHORTEST = Probe(int(limits.MIN_REFERENCE_SECONDS * limits.FRAME_RATE) + limits.MIN_SPEECH_FRAMES, time=0.9)
ODD = Probe(333, time=0.05)
USUAL = Probe(1_100, time=0.3)
LONG = Probe(2_049, time=0.0)
LONGEST = Probe(limits.MAX_FRAMES, time=0.6)
SHORT = (SHORTEST, Probe(129, time=0.5, branch=1), Probe(77, time=0.7))
MIXED = (ODD, SHORT[0], USUAL, *SHORT[1:])


def check_engine(engine: Engine, checkpoint: Checkpoint, *, is_reference: bool = False) -> Report:
    """The reference can differ from itself only through its neighbours, so it is spared all but one batch."""
    with torch.inference_mode():
        comparison = _Comparison(engine, checkpoint)
        batches = [("batched", (*MIXED, LONGEST))] if is_reference else _batches(engine.frame_budget)
        rows = [row for case, batch in batches for row in comparison.against_reference(case, batch)]
        return Report.judging(rows + comparison.with_other_neighbours(SHORT if is_reference else MIXED))


def check_vocoder(
    vocode: Callable[[np.ndarray], np.ndarray], checkpoint: VocoderCheckpoint, device: torch.device
) -> Report:
    vocos, spec = with_weights(lambda: Vocos(checkpoint.spec), checkpoint.weights).to(device), checkpoint.spec.mel
    rows: list[Row] = []
    for frames in VOCODER_LENGTHS:
        # From inside a word, so that the shortest is not silent.
        mel = speech_mel(frames + 100, spec)[100:].T.contiguous()
        with true_float32():
            expected = vocos(mel[None].to(device))[0].cpu()
        found = torch.tensor(vocode(mel.numpy()))
        if found.shape != expected.shape:
            return Report(
                tuple(rows), f"it made {found.numel():,} samples from {frames:,} frames, not {len(expected):,}"
            )
        error = worst_frame(found.view(-1, spec.hop_length), expected.view(-1, spec.hop_length))
        rows.append(Row("alone", frames, error, VOCODER_BOUND))
    return Report.judging(rows)


def worst_frame(found: Tensor, expected: Tensor) -> float:
    """The largest distance between two rows, over the root mean square length of an expected row."""
    if not (found.isfinite().all() and expected.isfinite().all()):
        return math.inf
    typical = expected.double().square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    return float((found.double() - expected).norm(dim=1).max() / typical)


def _batches(frame_budget: int) -> list[tuple[str, Sequence[Probe]]]:
    full = [LONGEST, Probe(LONGEST.frames, LONGEST.time, branch=1)]
    while len(full) < limits.MAX_SEQUENCES and (room := frame_budget - sum(p.frames for p in full)) >= SHORTEST.frames:
        full.append(LONG if room >= LONG.frames else Probe(room, time=0.2))
    return [
        *(("alone", [probe]) for probe in (SHORTEST, ODD, USUAL, LONG, LONGEST)),
        ("batched", MIXED),
        ("most sequences", [SHORT[index % len(SHORT)] for index in range(limits.MAX_SEQUENCES)]),
        ("most frames", full),
        ("after a full batch", [USUAL, Probe(USUAL.frames, USUAL.time, branch=1)]),  # stale buffers show here
    ]


class _Comparison:
    """The engine gets its conditions as it does in service, so the text encoder's precision is checked with it."""

    def __init__(self, engine: Engine, checkpoint: Checkpoint) -> None:
        self._engine, self._checkpoint, self._bound = engine, checkpoint, BOUNDS[engine.precision]
        self._conditioning = Conditioning(checkpoint, engine.device, engine.precision)
        self._dit = EagerEngine(checkpoint, engine.device, "fp32", engine.frame_budget)
        self._conditioner = with_weights(lambda: Conditioner(checkpoint.spec), checkpoint.conditioner).to(engine.device)
        self._expected = cache(self._reference)

    def against_reference(self, case: str, batch: Sequence[Probe]) -> list[Row]:
        """For each length in the batch, the row of its worst sequence."""
        rows = []
        for probe, found in zip(batch, self._run(batch), strict=True):
            error = worst_frame(found, self._expected(probe))
            may_widen = self._engine.precision == "fp16" and self._bound < error <= FP16_WIDEST_BOUND
            rows.append(Row(case, probe.frames, error, self._widened(probe) if may_widen else self._bound))
        rows.sort(key=lambda row: (row.frames, row.error / row.bound))
        return list({row.frames: row for row in rows}.values())

    def with_other_neighbours(self, batch: Sequence[Probe]) -> list[Row]:
        """Change the contents of every other sequence, and then of the rest. Those left alone must not move."""
        before, again = self._run(batch), self._run(batch)
        # Kernels that add in no fixed order differ from run to run, and that is no leak.
        jitter = max(map(worst_frame, again, before))
        bound = min(max(NEIGHBOUR_BOUND, 4 * jitter), self._bound)
        rows = []
        for first in (0, 1):
            kept = range(first, len(batch), 2)
            others = [Probe(probe.frames, 0.95 if probe.time < 0.5 else 0.0, 1 - probe.branch) for probe in batch]
            after = self._run([batch[index] if index in kept else others[index] for index in range(len(batch))])
            rows += [Row("neighbours changed", batch[i].frames, worst_frame(after[i], before[i]), bound) for i in kept]
        return sorted(rows, key=lambda row: row.frames)

    def _widened(self, probe: Probe) -> float:
        error = worst_frame(self._run([probe], self._plain_fp16)[0], self._expected(probe))
        return min(max(FP16_SLACK * error, self._bound), FP16_WIDEST_BOUND) if math.isfinite(error) else self._bound

    @cached_property
    def _plain_fp16(self) -> Engine:
        return EagerEngine(self._checkpoint, self._engine.device, "fp16", self._engine.frame_budget)

    def _run(self, batch: Sequence[Probe], engine: Engine | None = None) -> list[Tensor]:
        spec, vocabulary = self._checkpoint.spec.mel, self._checkpoint.vocabulary
        conditions = []
        for probe in batch:
            prepared = self._conditioning.prepare(probe.prompt(spec), probe.tokens(vocabulary), probe.frames)
            conditions.append(self._conditioning.encode(prepared, probe.frames, 2).chunk(2)[probe.branch])
        return self._velocities(engine or self._engine, batch, torch.cat(conditions))

    def _reference(self, probe: Probe) -> Tensor:
        spec = self._checkpoint.spec
        inputs = lay_out(spec, probe.prompt(spec.mel), probe.tokens(self._checkpoint.vocabulary), probe.frames)
        with true_float32():
            condition = self._conditioner(*(part.to(self._engine.device) for part in inputs))[probe.branch]
            return self._velocities(self._dit, [probe], condition)[0]

    def _velocities(self, engine: Engine, batch: Sequence[Probe], condition: Tensor) -> list[Tensor]:
        x = torch.cat([probe.state(self._checkpoint.spec.mel) for probe in batch]).to(engine.device)
        layout = Layout(tuple(probe.frames for probe in batch))
        velocity = engine.velocity(x, condition, torch.tensor([probe.time for probe in batch]), layout)
        return list(velocity.to("cpu", copy=True).split(list(layout.lengths)))


@contextmanager
def true_float32() -> Iterator[None]:
    """A GPU may round the inputs of float32 products to TF32, which is as coarse as float16."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
