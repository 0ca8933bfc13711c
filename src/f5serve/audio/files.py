"""Write sound to a file, so that the file is either whole or as it was before.

Plain speech goes straight through libsndfile, which needs no PyAV. Loudness and chapters are known only at the end,
and a header needs them at the start, so speech for such a file waits on the disk and is encoded afterwards.
"""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Protocol

import numpy as np
import soundfile

from f5serve.audio.decode import ffmpeg_blocks, resampler
from f5serve.audio.file_formats import SUFFIXES as SUFFIXES
from f5serve.audio.file_formats import file_format
from f5serve.audio.loudness import Meter, voice_gains
from f5serve.audio.mastering import Mastering, set_loudness
from f5serve.audio.sink import Sink
from f5serve.audio.tags import Tags
from f5serve.core.errors import InputError
from f5serve.core.writing import check_replaceable, explained, replacing

logger = logging.getLogger(__name__)

_BLOCK = 65_536  # libsndfile's Vorbis encoder puts a whole write on the stack
_AS_SPOKEN = Mastering()


class Write(Protocol):
    def __call__(self, samples: np.ndarray, voice: Hashable = None) -> None:
        """Append mono samples. Where a loudness is set, each `voice` is brought to it by a gain of its own."""


def save_audio(path: str | os.PathLike[str], samples: np.ndarray, rate: int) -> None:
    with audio_writer(path, rate) as write:
        write(samples)


def check_writable(path: Path) -> None:
    """Refuse a name that `audio_writer` would refuse, before any speech is made for it."""
    file_format(path)
    check_replaceable(path)


def audio_writer(
    path: str | os.PathLike[str],
    rate: int,
    mastering: Mastering = _AS_SPOKEN,
    tags: Tags | None = None,
    check: Callable[[], None] = lambda: None,
) -> AbstractContextManager[Write]:
    """Give a function that appends samples at `rate` to `path`, in the format that its suffix names.

    What cannot be written is refused on entry. The file appears when the block ends without an error. Finishing
    a long one takes minutes, in which `check` is called often, and may raise to give it up.
    """
    target = Path(path)
    if file_format(target).sndfile and mastering == _AS_SPOKEN and tags is None:
        return _direct(target, rate)
    return _spooled(target, rate, mastering, tags or Tags(), check)


@contextmanager
def _direct(target: Path, rate: int) -> Iterator[Write]:
    file_rate = _AS_SPOKEN.rate_for(target, rate)
    resample = resampler(rate, file_rate)
    with replacing(target) as file, _sndfile_writer(file, target, file_rate, {}) as write:
        yield lambda samples, voice=None: write(resample(samples, False))
        write(resample(np.zeros(0, np.float32), True))


@contextmanager
def _spooled(target: Path, rate: int, mastering: Mastering, tags: Tags, check: Callable[[], None]) -> Iterator[Write]:
    file_rate = mastering.rate_for(target, rate)
    check_replaceable(target)
    with _nameless(target) as spooled, _nameless(target) as draft:
        spool = _Spool(spooled, target, rate, check)
        yield spool.write
        with explained(target):
            _finish(spool, draft, target, file_rate, mastering, tags)
        draft.seek(0)
        with replacing(target) as file, explained(target):
            shutil.copyfileobj(draft, file)


@contextmanager
def _nameless(target: Path) -> Iterator[BinaryIO]:
    """A file that ends with this process, however that ends. It is on the target's disk, since /tmp may be memory."""
    is_device = target.exists() and not target.is_file()
    with explained(target):
        file = TemporaryFile(dir=None if is_device else target.resolve().parent)  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # closing tries a failed write again
            file.close()


class _Spool:
    """Speech on the disk, to be read any number of times."""

    def __init__(self, file: BinaryIO, target: Path, rate: int, check: Callable[[], None]) -> None:
        self._file, self._target, self.rate, self.check = file, target, rate, check
        self._turns: list[tuple[Hashable, int, int]] = []  # a voice, and the samples at which it starts and ends
        self.samples = 0

    def write(self, samples: np.ndarray, voice: Hashable = None) -> None:
        with explained(self._target):
            self._file.write(np.ascontiguousarray(samples, np.float32).data)
        start = self._turns.pop()[1] if self._turns and self._turns[-1][0] == voice else self.samples
        self.samples += len(samples)
        self._turns.append((voice, start, self.samples))

    def by_voice(self) -> dict[Hashable, Iterator[np.ndarray]]:
        turns = defaultdict(list)
        for voice, start, end in self._turns:
            turns[voice].append((start, end))
        return {voice: chain.from_iterable(starmap(self._read, spans)) for voice, spans in turns.items()}

    def blocks(self, rate: int, gains: Mapping[Hashable, float]) -> Iterator[np.ndarray]:
        resample = resampler(self.rate, rate)
        for voice, start, end in self._turns:
            for samples in self._read(start, end):
                yield resample(samples * gains.get(voice, 1.0), False)
        yield resample(np.zeros(0, np.float32), True)

    def _read(self, start: int, end: int) -> Iterator[np.ndarray]:
        for position in range(start, end, _BLOCK):
            self.check()
            self._file.seek(4 * position)
            yield np.frombuffer(self._file.read(4 * min(_BLOCK, end - position)), np.float32)


def _finish(spool: _Spool, draft: BinaryIO, target: Path, rate: int, mastering: Mastering, tags: Tags) -> None:
    from f5serve.audio.muxing import Decode, mux, usable_cover

    tags = replace(tags, cover=usable_cover(tags.cover, target))

    def encode(blocks: Iterable[np.ndarray]) -> Decode:
        draft.seek(0)
        draft.truncate()
        if file_format(target).ffmpeg:
            return mux(draft, target, blocks, rate, mastering.bit_rate, tags, spool.samples / spool.rate)
        with _sndfile_writer(draft, target, rate, tags.texts()) as write:
            for samples in blocks:
                write(samples)
        return ffmpeg_blocks

    def encode_and_measure(blocks: Iterable[np.ndarray]) -> Meter:
        decoded = encode(blocks)
        draft.seek(0)
        meter = None
        for channels, decoded_rate in decoded(draft):
            spool.check()
            meter = meter or Meter(decoded_rate, true_peak=True)
            meter.add(channels[:, 0])
        return meter or Meter(rate, true_peak=True)

    if mastering.loudness is None:
        encode(spool.blocks(rate, {}))
    elif gains := voice_gains(spool.by_voice(), spool.rate, mastering.loudness):
        set_loudness(partial(spool.blocks, rate, gains), rate, mastering.loudness, target, encode_and_measure)
    else:
        logger.warning(f"{target} is silent, so its loudness cannot be set")
        encode(spool.blocks(rate, {}))


@contextmanager
def _sndfile_writer(
    file: BinaryIO, target: Path, rate: int, texts: Mapping[str, str]
) -> Iterator[Callable[[np.ndarray], None]]:
    names, sink, sound = file_format(target).sndfile, Sink(file, target), None
    assert names
    container, subtype = names

    def write(samples: np.ndarray) -> None:
        assert sound is not None
        for start in range(0, len(samples), _BLOCK):
            with sink.in_use():
                sound.write(np.clip(samples[start : start + _BLOCK], -1, 1))

    try:
        with sink.in_use():
            sound = soundfile.SoundFile(sink, "w", rate, 1, subtype, format=container)
            for name, text in texts.items():
                setattr(sound, "tracknumber" if name == "track" else name, text)
        yield write
        with sink.in_use():
            sound.close()
    finally:
        if sound is not None and not sound.closed:
            with suppress(InputError), sink.in_use():  # the first error is the one to report
                sound.close()
