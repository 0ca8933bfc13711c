"""Measure loudness as ITU-R BS.1770 defines it, with FFmpeg's meter, and find the gain that sets it."""

import gc
import math
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from f5serve.audio.limiter import Limiter, amplitude

MAX_TRUE_PEAK = -3.0  # dBTP
MAX_DRIVE = 12.0  # dB of gain to make up for what the limiter takes. More would be heard as distortion
_GATE = -70.0  # LUFS. The meter ignores anything quieter
_BLOCK_SECONDS = 0.4  # the least that it can measure
_NEAR_ENOUGH = 0.05  # LU
_TRIES = 6
_LEAST_SLOPE = 0.1  # LU for each dB of gain
_READING = re.compile(r"r128\.(I|true_peak)=(\S+)")

Voice = TypeVar("Voice")
Blocks = Callable[[], Iterable[np.ndarray]]  # gives the same audio at each call


class Meter:
    """For one mono stream of any length, in constant memory."""

    def __init__(self, rate: int, *, true_peak: bool = False) -> None:
        import av

        self._rate, self._new_frame = rate, av.AudioFrame.from_ndarray
        # PyAV shows a frame's metadata only from version 18.1, which Python 3.10 cannot install.
        self._printed, printer = os.pipe()
        os.set_blocking(self._printed, False)
        self._graph: Any = av.filter.Graph()
        weakref.finalize(self, _free, self._graph, self._printed, printer).atexit = False  # a thread may be using it
        self._graph.threads = 1
        self._graph.link_nodes(
            self._graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)),
            self._graph.add("ebur128", metadata="1", peak="true" if true_peak else "none"),
            self._graph.add("ametadata", mode="print", file=f"pipe:{printer}", direct="1"),
            self._graph.add("abuffersink"),
        ).configure()
        self._count = 0
        self._opening = np.zeros(0, np.float32)
        self._reading: dict[str, str] = {}

    def add(self, samples: np.ndarray) -> None:
        if self._count < _BLOCK_SECONDS * self._rate:
            self._opening = np.concatenate([self._opening, samples[: self._rate]], dtype=np.float32)
        for start in range(0, len(samples), self._rate):
            second = np.ascontiguousarray(samples[None, start : start + self._rate], np.float32)
            frame = self._new_frame(second, format="flt", layout="mono")
            frame.sample_rate, frame.pts = self._rate, self._count
            self._count += frame.samples
            self._graph.push(frame)
            self._read()

    def loudness(self) -> float | None:
        """Integrated, in LUFS, or None for silence. Sound too short to measure is taken as if it were repeated."""
        if 0 < self._count < _BLOCK_SECONDS * self._rate:
            return loudness_of([np.resize(self._opening, 4 * self._rate)], self._rate)
        loudness = float(self._reading.get("I", _GATE))
        return loudness if loudness > _GATE else None

    def true_peak(self) -> float:
        """In dBTP. Ask for it last, since it pushes silence through the meter to bring out the final samples."""
        self.add(np.zeros(self._rate // 4, np.float32))
        return 20 * math.log10(float(self._reading["true_peak"]) + 0.0005)  # it is rounded to 3 places

    def _read(self) -> None:
        """It prints ten readings a second, of 200 bytes each, so the pipe never fills."""
        with suppress(BlockingIOError):
            while True:
                self._graph.pull()
        with suppress(BlockingIOError):
            self._reading.update(_READING.findall(os.read(self._printed, 65_536).decode()))


def _free(graph: object, *descriptors: int) -> None:
    """A graph and its filters refer to each other, and would keep a megabyte and a descriptor until a collection."""
    for filters in gc.get_referents(graph):
        if isinstance(filters, dict | list):
            filters.clear()
    for descriptor in descriptors:
        os.close(descriptor)


def loudness_of(blocks: Iterable[np.ndarray], rate: int) -> float | None:
    meter = Meter(rate)
    for samples in blocks:
        meter.add(samples)
    return meter.loudness()


def voice_gains(spoken: Mapping[Voice, Iterable[np.ndarray]], rate: int, target: float) -> dict[Voice, float]:
    """For each voice that is not silent, the factor that brings all it says to `target`."""
    measured = {voice: loudness_of(blocks, rate) for voice, blocks in spoken.items()}
    return {voice: amplitude(target - loudness) for voice, loudness in measured.items() if loudness is not None}


def limited(blocks: Iterable[np.ndarray], rate: int, gain: float, ceiling: float) -> Iterator[np.ndarray]:
    """Raised by `gain` dB, and then limited. As many samples come out as went in, each in its place."""
    limiter = Limiter(rate, ceiling)
    for samples in blocks:
        yield limiter.add(samples * amplitude(gain))
    yield limiter.add(np.zeros(0, np.float32), last=True)


def fit_gain(blocks: Blocks, rate: int, target: float, ceiling: float, gain: float = 0.0) -> tuple[float, float]:
    """The gain at which `limited` comes nearest to `target`, and the loudness that it gives. It starts at `gain`."""

    def loudness_at(gain: float) -> float:
        return loudness_of(limited(blocks(), rate, gain, ceiling), rate) or _GATE

    loudness, slope = loudness_at(gain), 1.0
    for _ in range(_TRIES):
        better = min(gain + (target - loudness) / slope, MAX_DRIVE)
        if abs(target - loudness) <= _NEAR_ENOUGH or better == gain:
            break
        reached = loudness_at(better)
        slope = min(max((reached - loudness) / (better - gain), _LEAST_SLOPE), 1.0)
        gain, loudness = better, reached
    return gain, loudness
