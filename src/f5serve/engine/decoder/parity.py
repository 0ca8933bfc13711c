"""The parity check of the language model: compare an engine with the plain decoder, in float32 and with no cache.

The engine writes a few tokens after each of some seeded prompts, and the plain decoder then reads what it wrote.

- Is it the same model? Its median token's logits may be off by little more than its precision's rounding explains.
- Would it say the same? On average, little probability may move between tokens. Single tokens may be far off, as they
  are wherever rounding changes which key wins a sharp attention head.
- Does it keep sequences apart? Not one bit may change with the neighbours, or a seed would not repeat.
- Does its sampler follow the rule? Each token must be the one that the rule takes from the engine's own logits.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import torch
from torch import Tensor

from f5serve.engine.decoder.base import NOT_FINITE, PIECE, DecoderEngine, Feed
from f5serve.engine.parity import CheckReport, CheckRow, frame_errors
from f5serve.nn.decoder import Decoder, DecoderSpec, LanguageModel
from f5serve.nn.device import true_float32
from f5serve.nn.sampling import Sampling, TokenTask, choose

MEDIAN, MOVED, CHANGED, MISDRAWN = "median token", "mean total variation", "share of changed tokens", "share misdrawn"

MEDIAN_BOUNDS = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 5e-2}
MOVED_BOUND = 5e-2
NONE = 1e-6  # a bound on a share that a single token passes
SUM_ERROR = 1e-5  # of the nucleus's running sum, in float32. A draw this near an edge may fall on either side
OUTPUTS, REFERENCE_OUTPUTS = 32, 3
USUAL_PROMPT = 180


class TokenRow(CheckRow):
    """Its `frames` are the tokens of a prompt."""

    def __str__(self) -> str:
        return super().__str__().replace(f"at {self.frames:,} frames", f"after {self.frames:,} tokens")


@dataclass(eq=False)
class Trace:
    """What an engine made of a task."""

    task: TokenTask
    outputs: list[int] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)
    fed: int = 0


def probe(spec: DecoderSpec, length: int, most: int, seed: int = 0) -> TokenTask:
    """Seeded ids, as in a real prompt: a third of text and then speech. Stops are masked for half of the outputs."""
    generator = torch.Generator().manual_seed(seed := length + 10_000 * seed)
    text = torch.randint(spec.first_output or spec.inputs, (length // 3,), generator=generator)
    speech = torch.randint(spec.first_output, spec.input_for(spec.outputs), (length - len(text),), generator=generator)
    return TokenTask((*text.tolist(), *speech.tolist()), most // 2, most, seed)


def check_decoder(engine: DecoderEngine, model: LanguageModel, *, is_reference: bool = False) -> CheckReport:
    """The reference can differ from itself only through its cache and its neighbours, so it gets two short cases."""
    if is_reference:
        return check_tasks(engine, model, [probe(engine.spec, length, REFERENCE_OUTPUTS) for length in (5, 20)], 0)
    # The second crosses into a new page as it writes, and the fourth has a prompt of several pieces.
    lengths = 5, 110, USUAL_PROMPT, 700, engine.slots.max_positions - OUTPUTS
    return check_tasks(engine, model, [probe(engine.spec, length, OUTPUTS) for length in lengths], engine.slots.count)


@torch.inference_mode()
def check_tasks(engine: DecoderEngine, model: LanguageModel, tasks: Sequence[TokenTask], others: int) -> CheckReport:
    """Run each task alone, and then all of them amid so many `others`, which come and go."""
    plain, alone = Decoder(model, engine.device), [trace(engine, [task])[0] for task in tasks]
    rows = [row for each in alone for row in _against_reference(each, plain, MEDIAN_BOUNDS[engine.precision])]
    crowd = [probe(engine.spec, 1 + index % 23, 2 + index % OUTPUTS, seed=1 + index) for index in range(others)]
    together = trace(engine, [*crowd[::2], *tasks, *crowd[1::2]])
    for before, after in zip(alone, together[len(crowd[::2]) :], strict=False):
        changed = _bits(before) != _bits(after)
        rows.append(TokenRow("batched", len(before.task.prompt), float(changed.any(1).float().mean()), NONE, CHANGED))
    followed = [each for one in together for each in _follows_rule(one, model.sampling)]
    rows.append(TokenRow("sampler", max(len(task.prompt) for task in tasks), _share_false(followed), NONE, MISDRAWN))
    return CheckReport.judging(rows)


def trace(engine: DecoderEngine, tasks: Sequence[TokenTask]) -> list[Trace]:
    """Start each task as soon as there is room, and run it to its `most`, past any stop."""
    traces = [Trace(task) for task in tasks]
    waiting = deque(traces)
    running: dict[int, Trace] = {}
    while waiting or running:
        while waiting and engine.slots.has_room(waiting[0].task):
            slot = engine.start(waiting[0].task)
            running[slot] = waiting.popleft()
        feeds, room = [], engine.prefill_budget
        for slot, each in running.items():
            if (piece := min(max(len(each.task.prompt) - each.fed, 0), PIECE)) <= room:
                feeds.append(Feed.after(slot, each.fed, len(each.task.prompt)))
                each.fed, room = feeds[-1].stop, room - piece
        outputs, sampled = engine.step(feeds).wait(), [feed.slot for feed in feeds if feed.samples]
        for slot, output, logits in zip(sampled, outputs, engine.logits().to("cpu", copy=True), strict=True):
            running[slot].outputs.append(output)
            running[slot].logits.append(logits)
            if len(running[slot].outputs) == running[slot].task.most:
                engine.release(slot)
                del running[slot]
    return traces


def _against_reference(found: Trace, plain: Decoder, bound: float) -> list[CheckRow]:
    prompt, logits = found.task.prompt, torch.stack(found.logits)
    median = moved = math.inf
    if NOT_FINITE not in found.outputs:
        with true_float32():
            ids = torch.tensor([*prompt, *map(plain.spec.input_for, found.outputs[:-1])])
            expected = plain.logits(ids, len(prompt) - 1).cpu()
        # A shift of all logits means nothing.
        errors = frame_errors(logits - logits.mean(1, keepdim=True), expected - expected.mean(1, keepdim=True))
        if errors.isfinite().all():
            median = float(errors.median())
            moved = float((logits.softmax(dim=1) - expected.softmax(dim=1)).abs().sum(dim=1).mean() / 2)
    return [
        TokenRow("alone", len(prompt), median, bound, MEDIAN),
        TokenRow("alone", len(prompt), moved, MOVED_BOUND, MOVED),
    ]


def _bits(found: Trace) -> Tensor:
    return torch.cat([torch.stack(found.logits).view(torch.int32), torch.tensor(found.outputs)[:, None]], dim=1)


def _follows_rule(found: Trace, rule: Sampling) -> list[bool]:
    """For each output, as far as the one that would end the task."""
    followed: list[bool] = []
    for index, (output, logits, draws) in enumerate(zip(found.outputs, found.logits, found.task.draws(), strict=True)):
        if not logits.isfinite().all():
            return [*followed, output == NOT_FINITE]
        choices = (
            choose(
                logits,
                found.outputs[:index],
                found.task.least,
                (draws.double() + nudge).clamp(0, 1 - 2**-24).tolist(),
                replace(rule, top_p=rule.top_p + wider),
            )
            for nudge, wider in product((0, -SUM_ERROR, SUM_ERROR), repeat=2)
        )
        followed.append(output in choices)
        if output in rule.stops:
            break
    return followed


def _share_false(values: list[bool]) -> float:
    return values.count(False) / len(values)
