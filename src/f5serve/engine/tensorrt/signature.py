"""A network's tensors as both TensorRT engines name them, the sizes they may take, and their values for a layout."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from f5serve.core import limits
from f5serve.nn.layout import GAP, Indices, Layout

OUTPUT = "velocity"  # float32 [frames, channels]

# The axes of each input that vary. They come first; `x` and `condition` have a fixed one after them.
AXES = {
    "x": ("frames",),
    "condition": ("frames",),
    "time": ("sequences",),
    # nn.layout.Indices
    "sequence": ("frames",),
    "position": ("frames",),
    "spaced_row": ("frames",),
    "spaced_frame": ("spaced",),
    "spaced_filled": ("spaced",),
    # `tensorrt` pads the sequences to one length around attention.
    "padded_row": ("frames",),
    "padded_frame": ("sequences", "longest"),
    "padded_filled": ("sequences", "longest"),
    "padded_visible": ("sequences", "longest"),  # in place of the last, if the network streams: a query's count of keys
    # `trtllm` has an attention plugin, which reads only the size of `longest`.
    "lengths": ("sequences",),
    "longest": ("longest",),
}
SHARED_INPUTS = ("x", "condition", "time", *Indices._fields)

USUAL_SEQUENCES = 4
USUAL_LENGTH = 1024
MAX_SCORE_BYTES = 2**32 - 1


class Range(NamedTuple):
    least: int
    usual: int  # the size that the builder tunes for
    most: int


def axis_ranges(sequences: int, frame_budget: int, gap: int = GAP) -> dict[str, Range]:
    """For a plan that takes `sequences` in one run. A size is never too small for it."""
    frames = min(frame_budget, sequences * limits.MAX_FRAMES)
    usual = min(sequences, USUAL_SEQUENCES)
    usual_frames = min(frames, usual * USUAL_LENGTH)
    return {
        "sequences": Range(1, usual, sequences),
        "longest": Range(1, USUAL_LENGTH, limits.MAX_FRAMES),
        "frames": Range(1, usual_frames, frames),
        "spaced": Range(1, usual_frames + gap * (usual - 1), frames + gap * (sequences - 1)),
    }


def unfused_sequences(heads: int) -> int:
    """How many sequences one run may take if attention's scores are written out, as they are unless it is fused.

    TensorRT reserves memory for a profile's largest shapes, and 32 of the longest sequences would take 34 GB.
    """
    fit = MAX_SCORE_BYTES // (heads * limits.MAX_FRAMES**2 * torch.float32.itemsize)
    return max(1, min(fit, limits.MAX_SEQUENCES))


def layout_inputs(layout: Layout, block: int = 0, gap: int = GAP) -> dict[str, Tensor]:
    """Every input that follows from the lengths, on the CPU, as int32 or bool."""
    lengths, places = np.array(layout.lengths), np.arange(max(layout.lengths))
    filled = places < lengths[:, None]
    arrays = {
        "padded_row": layout.sequence * len(places) + layout.position,
        # Padding repeats the sequence's own first frame: a neighbour's NaN would cross the mask.
        "padded_frame": np.array(layout.starts)[:, None] + places * filled,
        "padded_filled": filled,
        "lengths": lengths,
        "longest": places,
    }
    if block:
        masked = np.array([bool(each) for each in layout.streamed] or [False])[:, None]
        ends = np.where(masked, (places // block + 1) * block, len(places))
        arrays["padded_visible"] = np.minimum(ends, lengths[:, None])
    tensors = layout.indices(gap=gap)._asdict() | {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: tensor if tensor.dtype == torch.bool else tensor.int() for name, tensor in tensors.items()}
