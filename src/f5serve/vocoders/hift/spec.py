"""HiFT's sizes, and how far a sample's dependence on the mel reaches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from f5serve.core.errors import InputError

PITCH_LOOKAHEAD = 3  # frames
POST_TAPS = 7
_LEAST = {"nb_harmonics": 0, "conv_pre_look_right": 0, "upsample_rates": 2}  # and 1 for any other size
_STAGE_FIELDS = ("upsample_kernel_sizes", "source_resblock_kernel_sizes", "source_resblock_dilation_sizes")


@dataclass(frozen=True)
class HiFTSpec:
    """Named as in the `hift` section of a model's config. The defaults are CosyVoice 3's."""

    base_channels: int = 512
    nb_harmonics: int = 8  # above the fundamental
    nsf_alpha: float = 0.1  # each harmonic's amplitude
    nsf_sigma: float = 0.003  # the noise's, in a voiced frame
    nsf_voiced_threshold: float = 10.0  # Hz
    upsample_rates: tuple[int, ...] = (8, 5, 3)
    upsample_kernel_sizes: tuple[int, ...] = (16, 11, 7)
    n_fft: int = 16
    hop_len: int = 4
    resblock_kernel_sizes: tuple[int, ...] = (3, 7, 11)
    resblock_dilation_sizes: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    source_resblock_kernel_sizes: tuple[int, ...] = (7, 7, 11)
    source_resblock_dilation_sizes: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    lrelu_slope: float = 0.1
    audio_limit: float = 0.99
    conv_pre_look_right: int = 4
    cond_channels: int = 512  # of the pitch network

    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), _LEAST.get(field.name, 1)
            if not _is_like(value, field.default, least):
                kind = "a number" if isinstance(field.default, float) else f"whole, from {least} up"
                raise InputError(f"{field.name} must be {kind}, like {field.default}, not {value!r:.80}")
        pairs = [(name, "upsample_rates") for name in _STAGE_FIELDS]
        for name, other in [*pairs, ("resblock_dilation_sizes", "resblock_kernel_sizes")]:
            if len(getattr(self, name)) != len(getattr(self, other)):
                raise InputError(f"{name} must have as many entries as {other}, which has {len(getattr(self, other))}")
        if self.base_channels < (least := 2 ** len(self.upsample_rates)):
            raise InputError(f"base_channels must be at least {least}, since each stage halves them")
        if self.n_fft % (2 * self.hop_len) or self.n_fft > self.hop:
            raise InputError(
                f"n_fft must be an even multiple of hop_len and at most a frame's {self.hop} samples, not {self.n_fft}"
            )

    @property
    def rows(self) -> int:
        """Of the short STFT, in a frame of the mel."""
        return math.prod(self.upsample_rates)

    @property
    def hop(self) -> int:
        return self.rows * self.hop_len

    @property
    def strides(self) -> list[int]:
        """For each stage, how many rows of the STFT one of its own stands for."""
        return [math.prod(self.upsample_rates[index + 1 :]) for index in range(len(self.upsample_rates))]

    @property
    def lookahead(self) -> int:
        """How many frames after its own a sample depends on."""
        row = (self.n_fft // 2 - 2) // self.hop_len  # the last that reaches back over a frame's end, counted from there
        source_row = max(row, *((row - 1) // stride * stride + stride for stride in self.strides))
        source_sample = source_row * self.hop_len + self.n_fft // 2 - 1
        return 1 + max((row - 1) // self.rows + self.conv_pre_look_right, source_sample // self.hop + PITCH_LOOKAHEAD)

    @property
    def context(self) -> int:
        """How many frames before its own a sample depends on, apart from the pitch and the phase."""
        return math.ceil(max(self._reaches()) / self.rows)

    def _reaches(self) -> Iterator[int]:
        """In rows of the STFT: back to the source at each stage, and then to the mel."""
        half_window = self.n_fft // 2 // self.hop_len
        reach = half_window + POST_TAPS + 1  # the last stage is a row late
        widest = max(map(_block_reach, self.resblock_kernel_sizes, self.resblock_dilation_sizes))
        for index, stride in reversed(list(enumerate(self.strides))):
            reach += stride * widest
            block = _block_reach(self.source_resblock_kernel_sizes[index], self.source_resblock_dilation_sizes[index])
            yield reach + stride * (block + 2) + half_window
            reach += stride * self.upsample_kernel_sizes[index]
        yield reach


def _block_reach(taps: int, dilations: tuple[int, ...]) -> int:
    return (taps - 1) * (sum(dilations) + len(dilations))


def _is_like(value: Any, default: Any, least: int) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and bool(value) and all(_is_like(each, default[0], least) for each in value)
    if isinstance(default, float):
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is int and value >= least
