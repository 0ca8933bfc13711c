"""The loudness, sample rate and bit rate that a file is to have, and the passes that give it them."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from f5serve.audio.file_formats import file_format
from f5serve.audio.loudness import MAX_DRIVE, MAX_TRUE_PEAK, Blocks, Meter, fit_gain, limited
from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.core.options import OPTIONS

logger = logging.getLogger(__name__)

BIT_RATES = (6_000, 320_000)  # of any format
TOLERANCE = 0.5  # LU
_AIM = 0.2  # LU. Meters differ a little, so a file that is further off than this is encoded again
_PEAK_MARGIN = 0.1  # dB, likewise
_HEADROOM = {False: 0.3, True: 1.0}  # dB between the limiter's ceiling and the limit, by whether the codec is lossy
_FITS, _ENCODINGS = 5, 8  # at most. Those after the last fit give up loudness for the sake of the peaks


@dataclass(frozen=True)
class Mastering:
    """Checked when built. None leaves the speech, or the format's default, as it is."""

    loudness: float | None = None  # LUFS
    sample_rate: int | None = None
    bit_rate: int | None = None  # bits a second

    def __post_init__(self) -> None:
        OPTIONS["loudness"].check(self.loudness)
        if self.sample_rate is not None:
            check_range("The sample rate", self.sample_rate, limits.SAMPLE_RATES, whole=True)
        if self.bit_rate is not None:
            check_range("The bit rate", self.bit_rate, BIT_RATES, whole=True)

    def check(self, path: Path) -> None:
        """Refuse what the format of `path` cannot carry, before any speech is made."""
        self.rate_for(path, limits.SAMPLE_RATES[0])

    def rate_for(self, path: Path, source_rate: int) -> int:
        """The one asked for. Otherwise the source's, or the nearest above it that carries the bit rate."""
        format, kind = file_format(path), path.suffix.lower()
        if self.bit_rate and not format.bit_rates:
            raise InputError(f"Cannot write {path}: {kind} has no bit rate to set. .mp3, .m4b, .m4a and .opus have")
        if not format.bit_rates:
            return self.sample_rate or source_rate
        if self.sample_rate and self.sample_rate not in format.bit_rates:
            listed = ", ".join(map(str, format.bit_rates))
            raise InputError(
                f"Cannot write {path}: the sample rate of {kind} is one of {listed}, not {self.sample_rate}"
            )
        rates = [self.sample_rate] if self.sample_rate else list(format.bit_rates)
        if fitting := [rate for rate in rates if not self.bit_rate or self.bit_rate in format.bit_rates[rate]]:
            return next((rate for rate in fitting if rate >= source_rate), fitting[-1])
        carried = format.bit_rates[rates[-1]]
        kilobits = [
            f"{each // 1000}k" for each in ((carried[0], carried[-1]) if isinstance(carried, range) else carried)
        ]
        listed = f"from {' to '.join(kilobits)}" if isinstance(carried, range) else f"one of {', '.join(kilobits)}"
        raise InputError(
            f"Cannot write {path}: at {rates[-1]} Hz the bit rate of {kind} is {listed}, "
            f"not {(self.bit_rate or 0) / 1000:g}k"
        )


def parse_bit_rate(text: str) -> int:
    """Bits a second, from "192k", "192 kbps", "192" or "192000"."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]{1,3})?)\s*(k|kbps|kb/s|kbit/s)?\s*", text.lower())):
        raise InputError(f"The bit rate must be a number such as 192k, not {text!r:.40}")
    number = float(found[1])
    return round(number * 1000 if found[2] or number < 1000 else number)


def set_loudness(
    blocks: Blocks, rate: int, target: float, path: Path, encode: Callable[[Iterable[np.ndarray]], Meter]
) -> None:
    """Call `encode`, which writes the file and measures it as decoded, until its loudness and peaks are right.

    A codec changes both, by amounts that only trying can tell. `blocks` are near the target already.
    """
    gain, aim, ceiling = 0.0, target, MAX_TRUE_PEAK - _HEADROOM[file_format(path).is_lossy]
    for tried in range(1, _ENCODINGS + 1):
        if tried <= _FITS:
            gain, uncoded = fit_gain(blocks, rate, aim, ceiling, gain)
        meter = encode(limited(blocks(), rate, gain, ceiling))
        loudness, peak = meter.loudness() or -np.inf, meter.true_peak()
        is_settled = abs(loudness - target) <= _AIM or (gain == MAX_DRIVE and loudness < target) or tried >= _FITS
        if (excess := peak - MAX_TRUE_PEAK + _PEAK_MARGIN) > 0:
            ceiling -= excess + _HEADROOM[False]
            gain -= excess + _HEADROOM[False] if tried >= _FITS else 0
        elif is_settled:
            break
        aim = target + min(uncoded - loudness, MAX_DRIVE)
    if abs(loudness - target) > TOLERANCE or peak > MAX_TRUE_PEAK:
        logger.warning(
            f"{path} measures {loudness:.1f} LUFS with true peaks of {peak:.1f} dB. This speech cannot reach "
            f"{target:g} LUFS with peaks under {MAX_TRUE_PEAK:g} dB: ask for less loudness, or a higher bit rate"
        )
