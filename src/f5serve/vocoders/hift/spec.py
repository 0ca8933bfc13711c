"""HiFT's sizes, and how far a sample's dependence on the mel reaches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from f5serve.core.errors import InputError

OUTER_TAPS = 7  # of the last convolution, and of the first if it is centred
_LEAST = {"nb_harmonics": 0, "conv_pre_look_right": 0, "upsample_rates": 2}  # and 1 for any other size
_KINDS: dict[type, str] = {float: "a number", bool: "true or false"}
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
    conv_pre_look_right: int = 4  # if it is causal
    cond_channels: int = 512  # of the pitch network
    # If not, convolutions are centred or transposed, and the phase is interpolated. The weights' shapes tell the two
    # apart, so fingerprints leave it out.
    causal: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        for each in fields(self):
            value, least = getattr(self, each.name), _LEAST.get(each.name, 1)
            if not _is_like(value, each.default, least):
                kind = _KINDS.get(type(each.default), f"whole, from {least} up")
                raise InputError(f"{each.name} must be {kind}, like {each.default}, not {value!r:.80}")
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
        if not self.causal:
            self._check_centres()

    def _check_centres(self) -> None:
        for name in ("resblock_kernel_sizes", "source_resblock_kernel_sizes"):
            if not all(taps % 2 for taps in getattr(self, name)):
                raise InputError(f"{name} must be odd, so that each has a centre, not {getattr(self, name)}")
        stages = zip(self.upsample_kernel_sizes, self.upsample_rates, strict=True)
        if any(taps < rate or (taps - rate) % 2 for taps, rate in stages):
            raise InputError(
                f"upsample_kernel_sizes must exceed upsample_rates, {self.upsample_rates}, by 0, 2, 4 or so on, "
                f"not be {self.upsample_kernel_sizes}"
            )

    @property
    def pitch_taps(self) -> list[tuple[int, int]]:
        """For each convolution of the pitch network, its taps and how many of them read later frames."""
        return [(4, 3), *[(3, 0)] * 4] if self.causal else [(3, 1)] * 5

    @property
    def pre_taps(self) -> tuple[int, int]:
        """Likewise, for the decoder's first convolution."""
        ahead = self.conv_pre_look_right
        return (ahead + 1, ahead) if self.causal else (OUTER_TAPS, OUTER_TAPS // 2)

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
        pitch = sum(ahead for _, ahead in self.pitch_taps)
        if not self.causal:  # it reaches as far on either side
            *sources, mel = self._reaches()
            return math.ceil(max(mel, max(sources) + pitch * self.rows) / self.rows)
        row = (self.n_fft // 2 - 2) // self.hop_len  # the last that reaches back over a frame's end, counted from there
        source_row = max(row, *((row - 1) // stride * stride + stride for stride in self.strides))
        source_sample = source_row * self.hop_len + self.n_fft // 2 - 1
        return 1 + max((row - 1) // self.rows + self.conv_pre_look_right, source_sample // self.hop + pitch)

    @property
    def context(self) -> int:
        """How many frames before its own a sample depends on, apart from the pitch and the phase."""
        return math.ceil(max(self._reaches()) / self.rows)

    def _reaches(self) -> Iterator[int]:
        """In rows of the STFT: back to the source at each stage, and then to the mel."""
        half_window, sides = self.n_fft // 2 // self.hop_len, 1 if self.causal else 2
        interpolated = 0 if self.causal else math.ceil(self.rows / 2)  # a phase goes from a frame's middle to the next
        reach = half_window + OUTER_TAPS // sides + 1  # the last stage is a row late
        widest = max(map(_block_reach, self.resblock_kernel_sizes, self.resblock_dilation_sizes))
        for index, stride in reversed(list(enumerate(self.strides))):
            reach += stride * widest // sides
            block = _block_reach(self.source_resblock_kernel_sizes[index], self.source_resblock_dilation_sizes[index])
            yield reach + stride * (block // sides + 2) + half_window + interpolated
            reach += stride * math.ceil(self.upsample_kernel_sizes[index] / sides)
        taps, ahead = self.pre_taps
        yield reach + (taps - 1 - ahead) * self.rows


def _block_reach(taps: int, dilations: tuple[int, ...]) -> int:
    return (taps - 1) * (sum(dilations) + len(dilations))


def _is_like(value: Any, default: Any, least: int) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and bool(value) and all(_is_like(each, default[0], least) for each in value)
    if isinstance(default, bool):
        return isinstance(value, bool)
    if isinstance(default, float):
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is int and value >= least
