"""The parity check: compare an engine or a vocoder with the plain model in float32, on the same device and weights.

It asks three things of an engine, and docs/parity.md has the evidence for each bound.

- Would it speak? Its worst stretch of frames has one bound for every precision. Single frames may be far off, as
  they are wherever rounding changes which key wins a sharp attention head.
- Is it the same model? Its median frame may be off by little more than its precision's rounding explains.
- Does it keep sequences apart? Not even its worst frame may move when only the neighbours change.

A network that streams is also checked under its block mask, and in hops that read the engine's cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.engine.base import Engine
from f5serve.engine.cuda.fp8_choice import fp8_choice_on
from f5serve.engine.eager import EagerEngine, RoundedEngine, plain_dit
from f5serve.families.base import Conditioning, Family
from f5serve.nn.device import true_float32
from f5serve.nn.flow import Network
from f5serve.nn.layout import Layout, Streamed
from f5serve.nn.mel import MelSpec
from f5serve.vocoders.base import Vocode, Vocoder
from f5serve.vocoders.probe import VOCODER_BOUND, VOCODER_LENGTHS, frame_errors, speech_mel, vocoder_probe, worst_frame

STRETCH, MEDIAN, WORST = "worst stretch", "median frame", "worst frame"

STRETCH_FRAMES = 32  # about a syllable
STRETCH_BOUND = 0.3
MEDIAN_BOUND = 1e-2
# The median's bound widens to this multiple of what rounding does to the plain model. FP8 has the least to spare.
ROUNDING_SLACK = {"fp32": 4, "fp16": 4, "bf16": 3, "fp8": 2}
# Bits of mantissa in the blocks' GEMMs, and elsewhere. Some engines' float32 is TF32, which has those of float16.
MANTISSAS = {"fp32": (10, 10), "fp16": (10, 10), "bf16": (7, 7), "fp8": (3, 10)}
NEIGHBOUR_BOUND = 1e-4  # at any precision, since rounding does not depend on the neighbours either


@dataclass(frozen=True)
class CheckRow:
    """One comparison."""

    case: str
    frames: int  # of the sequence compared
    error: float  # relative to a typical frame; infinite if any value was not finite
    bound: float
    measure: str = WORST

    @property
    def passed(self) -> bool:
        return self.error <= self.bound

    def __str__(self) -> str:
        where = f"at {self.frames:,} frames ({self.case})"
        if math.isinf(self.error):
            return f"its output is not finite {where}"
        return f"its {self.measure} is off by {self.error:.1e} {where}, and the bound is {self.bound:.1e}"


@dataclass(frozen=True)
class CheckReport:
    rows: tuple[CheckRow, ...] = ()
    failure: str | None = None  # why it may not serve
    lacks: str | None = None  # "precision" or "memory", if more of that might cure the failure
    step_ms: tuple[float, ...] = ()  # of a usual step and a full one, if it passed

    @property
    def error(self) -> float | None:
        return max((row.error for row in self.rows), default=None)

    @classmethod
    def judging(cls, rows: list[CheckRow]) -> "CheckReport":
        failed = [row for row in rows if not row.passed]
        if not failed:
            return cls(tuple(rows))
        worst = max(failed, key=lambda row: row.error / row.bound)
        return cls(tuple(rows), f"it failed {len(failed)} of {len(rows)} parity checks: {worst}", "precision")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "CheckReport":
        rows = tuple(CheckRow(**row) for row in values["rows"])
        return cls(rows, values["failure"], values["lacks"], tuple(values["step_ms"]))


@dataclass(frozen=True)
class Probe:
    """One sequence like a real request's, on the way from noise to the bundled clip. Its first third is the prompt."""

    frames: int
    time: float
    branch: int = 0  # of guidance: 0 has the prompt and the text, and 1 has neither
    streamed: bool = False

    def state(self, spec: MelSpec) -> Tensor:
        noise = torch.randn(self.frames, spec.channels, generator=torch.Generator().manual_seed(self.frames))
        return noise.lerp(speech_mel(self.frames, spec), self.time)


SHORTEST = Probe(50, time=0.9)  # about the shortest reference and speech together
ODD = Probe(333, time=0.05)
USUAL = Probe(1_100, time=0.3)
LONG = Probe(2_049, time=0.0)
LONGEST = Probe(limits.MAX_FRAMES, time=0.6)
SHORT = (SHORTEST, Probe(129, time=0.5, branch=1), Probe(77, time=0.7))
MIXED = (ODD, SHORT[0], USUAL, *SHORT[1:])
HOPS = Probe(333, time=0.4, streamed=True)
WITH_STREAMS = (HOPS, SHORT[1], replace(USUAL, streamed=True), replace(SHORT[2], streamed=True), ODD)


def check_engine(engine: Engine, family: Family, network: Network, *, is_reference: bool = False) -> CheckReport:
    """The reference can differ from itself only through its neighbours, so it is spared all but one batch."""
    mel = family.vocoder.mel  # the family keeps the weights that this loads, so they must not be inference tensors
    with torch.inference_mode():
        check = _EngineCheck(engine, family, network, mel)
        batches = [("batched", (*MIXED, LONGEST))] if is_reference else _batches(engine.frame_budget)
        rows = [row for case, batch in batches for row in check.against_reference(case, batch)]
        rows += check.with_other_neighbours(SHORT if is_reference else MIXED)
        if network.spec.block:
            rows += check.against_reference("streamed", WITH_STREAMS) + check.in_hops(HOPS)
            rows += [] if is_reference else check.with_other_neighbours(WITH_STREAMS)
        return CheckReport.judging(rows)


def check_vocoder(vocode: Vocode, vocoder: Vocoder, device: torch.device) -> CheckReport:
    reference, spec = vocoder.reference().to(device), vocoder.mel
    rows: list[CheckRow] = []
    for frames in VOCODER_LENGTHS:
        mel = vocoder_probe(frames, spec)
        with true_float32(), torch.inference_mode():
            expected = reference(mel[None].to(device))[0].cpu()
        found, length = torch.tensor(vocode(mel.numpy())), (frames - vocoder.lost_frames) * spec.hop_length
        if found.shape != (length,):
            return CheckReport(tuple(rows), f"it made {found.numel():,} samples from {frames:,} frames, not {length:,}")
        error = worst_frame(found.view(-1, spec.hop_length), expected.view(-1, spec.hop_length))
        rows.append(CheckRow("alone", frames, error, VOCODER_BOUND))
        if vocoder.lookahead and frames == VOCODER_LENGTHS[1]:
            start, end = frames // 3, frames // 2
            part = torch.tensor(vocode(mel[:, : end + vocoder.lookahead].contiguous().numpy(), start))
            part, whole = (each.view(-1, spec.hop_length) for each in (part, expected))
            error = worst_frame(part[: end - start], whole[start:end])
            rows.append(CheckRow("part of a stream", end - start, error, VOCODER_BOUND))
    return CheckReport.judging(rows)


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


class _EngineCheck:
    """The engine gets its conditions as it does in service, so the conditioning's precision is checked with it."""

    def __init__(self, engine: Engine, family: Family, network: Network, mel: MelSpec) -> None:
        self._engine, self._family, self._network, self._mel = engine, family, network, mel
        self._conditioning = family.load_conditioning(engine.device, engine.precision)
        self._plain_conditioning = family.load_conditioning(engine.device, "fp32", reference=True)
        self._plain = EagerEngine(network, engine.device, "fp32", engine.frame_budget)
        self._expected, self._rounding = cache(self._reference), cache(self._median_when_rounded)

    def against_reference(self, case: str, batch: Sequence[Probe]) -> list[CheckRow]:
        """For each length in the batch and each measure, the row of its worst sequence."""
        return self._compare(case, batch, self._run(batch))

    def in_hops(self, probe: Probe) -> list[CheckRow]:
        """Three hops, each of which reads the blocks that those before it stored. A small cache is spared it."""
        engine, (x, condition) = self._engine, self._inputs(probe, self._conditioning)
        if (blocks := min(probe.frames // engine.block, engine.cache_slots)) < 2:
            return []
        slots = tuple(range(engine.cache_slots - 1, engine.cache_slots - 1 - blocks, -1))
        found = []
        for start, end in pairwise([0, engine.block, blocks * engine.block, probe.frames]):
            if start < end:
                layout = Layout((end - start,), (Streamed(start, slots[: end // engine.block]),))
                velocity = engine.velocity(x[start:end], condition[start:end], torch.tensor([probe.time]), layout)
                found.append(velocity.to("cpu", copy=True))
        return self._compare("from the cache", [probe], [torch.cat(found)])

    def _compare(self, case: str, batch: Sequence[Probe], velocities: Sequence[Tensor]) -> list[CheckRow]:
        rows = []
        for probe, found in zip(batch, velocities, strict=True):
            errors = frame_errors(found, self._expected(probe))
            stretch = float(errors.square().unfold(0, STRETCH_FRAMES, 1).mean(dim=1).max().sqrt())
            rows.append(CheckRow(case, probe.frames, stretch, STRETCH_BOUND, STRETCH))
            median, bound = float(errors.median()), MEDIAN_BOUND
            if bound < median < math.inf:
                bound = min(max(bound, ROUNDING_SLACK[self._engine.precision] * self._rounding(probe)), STRETCH_BOUND)
            rows.append(CheckRow(case, probe.frames, median, bound, MEDIAN))
        rows.sort(key=lambda row: (row.frames, row.error / row.bound))
        return sorted(
            {(row.frames, row.measure): row for row in rows}.values(), key=lambda row: (row.frames, row.measure)
        )

    def with_other_neighbours(self, batch: Sequence[Probe]) -> list[CheckRow]:
        """Change the contents of every other sequence, and then of the rest. Those left alone must not move."""
        before, again = self._run(batch), self._run(batch)
        # Kernels that add in no fixed order differ from run to run, and that is no leak.
        jitter = max(map(worst_frame, again, before))
        bound = min(max(NEIGHBOUR_BOUND, 4 * jitter), STRETCH_BOUND)
        rows = []
        for first in (0, 1):
            kept = range(first, len(batch), 2)
            others = [replace(each, time=0.95 if each.time < 0.5 else 0.0, branch=1 - each.branch) for each in batch]
            after = self._run([batch[index] if index in kept else others[index] for index in range(len(batch))])
            for index in kept:
                error = worst_frame(after[index], before[index])
                rows.append(CheckRow("neighbours changed", batch[index].frames, error, bound))
        return sorted(rows, key=lambda row: row.frames)

    def _median_when_rounded(self, probe: Probe) -> float:
        with true_float32():
            return float(frame_errors(self._run([probe], self._rounded)[0], self._expected(probe)).median())

    @cached_property
    def _rounded(self) -> Engine:
        """A layer that should stay in float16 earns no allowance for FP8. Only the `torch` engine has such layers."""
        engine, network = self._engine, self._network
        mixed = (engine.name, engine.precision) == ("torch", "fp8")
        spared = fp8_choice_on(engine.device, plain_dit(network)).float16_layers if mixed else ()
        return RoundedEngine(network, engine.device, *MANTISSAS[engine.precision], engine.frame_budget, spared)

    def _reference(self, probe: Probe) -> Tensor:
        with true_float32():
            return self._run([probe], self._plain, self._plain_conditioning)[0]

    def _run(
        self, batch: Sequence[Probe], engine: Engine | None = None, conditioning: Conditioning | None = None
    ) -> list[Tensor]:
        """Each probe's velocity, on the CPU."""
        inputs = [self._inputs(probe, conditioning or self._conditioning) for probe in batch]
        x, condition = (torch.cat(each) for each in zip(*inputs, strict=True))
        streamed = tuple(Streamed() if probe.streamed else None for probe in batch)
        layout = Layout(tuple(probe.frames for probe in batch), streamed if any(streamed) else ())
        velocity = (engine or self._engine).velocity(x, condition, torch.tensor([each.time for each in batch]), layout)
        return list(velocity.to("cpu", copy=True).split(list(layout.lengths)))

    def _inputs(self, probe: Probe, conditioning: Conditioning) -> tuple[Tensor, Tensor]:
        task = self._family.probe_task(speech_mel(probe.frames // 3, self._mel), probe.frames)
        task = replace(task, streamed=probe.streamed)
        condition = conditioning.encode(conditioning.prepare(task), task).chunk(2)[probe.branch]
        return probe.state(self._mel).to(self._engine.device), condition
