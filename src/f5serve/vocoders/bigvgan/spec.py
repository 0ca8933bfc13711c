"""A BigVGAN's sizes, as its config.json gives them."""

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from f5serve.checkpoint.config import faults_in, read_json, require, unquoted
from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.nn.mel import SlaneyMelSpec

MEL = SlaneyMelSpec(sample_rate=24_000, channels=100, n_fft=1024, win_length=1024, hop_length=256, fmax=12_000)
OUTER_TAPS = 7  # of the first and last convolutions
FILTER_TAPS = 12  # of the low-pass filter on each side of a Snake

_SUPPORTED = {
    "resblock": 1,
    "activation": "snakebeta",
    "snake_logscale": True,
    "sampling_rate": MEL.sample_rate,
    "num_mels": MEL.channels,
    "n_fft": MEL.n_fft,
    "win_size": MEL.win_length,
    "hop_size": MEL.hop_length,
    "fmin": 0,
    "fmax": MEL.fmax,
}
_OF_VERSION_1: dict[str, Any] = {"use_tanh_at_final": True, "use_bias_at_final": True}  # whose configs lack these keys


@dataclass(frozen=True)
class BigVGANSpec:
    """Named as in config.json. The defaults are nvidia/bigvgan_v2_24khz_100band_256x."""

    upsample_initial_channel: int = 1536
    upsample_rates: tuple[int, ...] = (4, 4, 2, 2, 2, 2)
    upsample_kernel_sizes: tuple[int, ...] = (8, 8, 4, 4, 4, 4)
    resblock_kernel_sizes: tuple[int, ...] = (3, 7, 11)
    resblock_dilation_sizes: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    use_tanh_at_final: bool = False
    use_bias_at_final: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            _check_like(field.name, getattr(self, field.name), field.default)
        rates, sizes = self.upsample_rates, self.upsample_kernel_sizes
        if math.prod(rates) != MEL.hop_length:
            raise InputError(f"the product of upsample_rates is {math.prod(rates)}, but must be {MEL.hop_length}")
        if len(sizes) != len(rates) or any(k < rate or (k - rate) % 2 for k, rate in zip(sizes, rates, strict=True)):
            raise InputError("upsample_kernel_sizes must have each of upsample_rates, plus an even number")
        if self.upsample_initial_channel < 2 ** len(rates):
            raise InputError(f"upsample_initial_channel must be at least {2 ** len(rates)}, since each stage halves it")
        if len(self.resblock_dilation_sizes) != len(self.resblock_kernel_sizes):
            raise InputError("resblock_dilation_sizes must have as many entries as resblock_kernel_sizes")
        if not all(taps % 2 for taps in self.resblock_kernel_sizes):
            raise InputError(f"resblock_kernel_sizes must be odd, not {list(self.resblock_kernel_sizes)}")

    @property
    def reach(self) -> int:
        """How many frames on each side of its own a sample depends on, at most."""
        snake = FILTER_TAPS // 2 - 1
        blocks = zip(self.resblock_kernel_sizes, self.resblock_dilation_sizes, strict=True)
        widest = max(sum(taps // 2 * (each + 1) + 2 * snake for each in dilations) for taps, dilations in blocks)
        rows = OUTER_TAPS // 2 + snake
        for rate, taps in reversed(list(zip(self.upsample_rates, self.upsample_kernel_sizes, strict=True))):
            rows = math.ceil((rows + widest + (taps - rate) // 2) / rate)
        return rows + OUTER_TAPS // 2

    def stock_config(self) -> dict[str, Any]:
        return asdict(self) | _SUPPORTED | {"resblock": "1", "fmax": None}


def read_spec(path: Path) -> BigVGANSpec:
    """Refuses a BigVGAN whose weights would load but whose sound would be wrong."""
    given = _OF_VERSION_1 | {key: _plain(value) for key, value in read_json(path).items()}
    with faults_in(f"the vocoder's config {path}"):
        require(given | {"fmax": given.get("fmax") or MEL.fmax}, _SUPPORTED)
        names = [field.name for field in fields(BigVGANSpec)]
        if missing := [name for name in names if name not in given]:
            raise InputError(f"{missing[0]} is missing")
        return BigVGANSpec(**{name: given[name] for name in names})


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, list) else unquoted(value)


def _check_like(name: str, value: Any, default: Any) -> None:
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r:.40}")
    elif isinstance(default, int):
        check_range(name, value, (1, 65_536), whole=True)
    elif isinstance(value, tuple) and 1 <= len(value) <= 16:
        for each in value:
            _check_like(name, each, default[0])
    else:
        raise InputError(f"{name} must hold a list of 1 to 16 entries, not {value!r:.40}")
