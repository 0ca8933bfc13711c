"""From speech tokens, the clip's mel and its speaker to the part of the DiT's input that no flow step changes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from f5serve.families.base import FlowTask
from f5serve.families.text_encoder.conditioning import TextConditioning


class SpeakerConditioning(TextConditioning):
    """F5's text encoder on a token for each frame, and then the speaker, which the unguided branch lacks."""

    def prepare(self, task: FlowTask) -> Tensor:
        return super().prepare(replace(task, conditions=stretched(task.conditions.tokens, task.frames)))

    def encode(self, prepared: Tensor, task: FlowTask) -> Tensor:
        text = super().encode(prepared, task).unflatten(0, (task.branches, task.frames))
        speakers = F.pad(task.conditions.speaker[None], (0, 0, 0, task.branches - 1))
        speakers = speakers.to(text.device, text.dtype, non_blocking=True)
        return torch.cat([text, speakers[:, None].expand(-1, task.frames, -1)], dim=2).flatten(0, 1)


def stretched(tokens: Sequence[int], frames: int) -> np.ndarray:
    """As PyTorch's nearest interpolation, which rounds in float32. It would wake a pool of threads for this."""
    scale = np.float32(len(tokens)) / np.float32(frames)
    return np.take(tokens, (np.arange(frames, dtype=np.float32) * scale).astype(np.int64), mode="clip")
