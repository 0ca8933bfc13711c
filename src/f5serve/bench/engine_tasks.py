"""The work that an engine is timed on."""

import random

from f5serve.bench.standard import NEW_FRAMES, PROMPT_FRAMES
from f5serve.core.limits import FRAME_RATE
from f5serve.core.options import Options
from f5serve.engine.parity import Probe, speech_mel
from f5serve.families.f5.load import Checkpoint
from f5serve.families.f5.spec import ModelSpec
from f5serve.runtime.sampler import Task

MIXED_PROMPT_SECONDS = (3, 10)
MIXED_NEW_SECONDS = (1, 15)


def task_of(
    checkpoint: Checkpoint, options: Options, prompt_frames: int = PROMPT_FRAMES, new_frames: int = NEW_FRAMES
) -> Task:
    """The standard request, unless other lengths are given."""
    frames = prompt_frames + new_frames
    tokens = Probe(frames, time=0).tokens(checkpoint.vocabulary)
    return Task(speech_mel(prompt_frames, checkpoint.spec.mel), tokens, frames, options)


def mixed_tasks(checkpoint: Checkpoint, options: Options, count: int) -> list[Task]:
    draw = random.Random(0)

    def frames(seconds: tuple[float, float]) -> int:
        return round(draw.uniform(*seconds) * FRAME_RATE)

    return [task_of(checkpoint, options, frames(MIXED_PROMPT_SECONDS), frames(MIXED_NEW_SECONDS)) for _ in range(count)]


def operations(spec: ModelSpec, task: Task) -> int:
    """Floating-point operations in the blocks' products and attention, over all of a task's steps."""
    weights = spec.dim * (4 * spec.attention_dim + 2 * spec.ff_dim)
    per_frame = 2 * weights + 4 * task.frames * spec.attention_dim
    return per_frame * spec.depth * task.frames * task.branches * task.options.steps
