"""Read sound from files that we did not write. Only the given bytes are read, and only up to a limit."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr

from f5serve.core import limits
from f5serve.core.errors import InputError, SetupError
from f5serve.core.fields import check_range

Block = tuple[np.ndarray, int]  # samples, with a column for each channel, and their rate

# FFmpeg also knows playlists and scripts (hls, concat, dash and more), which would open whatever they name.
_CONTAINERS = "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,ogg,w64,wav"
_BLOCK_VALUES = 1 << 18
_CANCELLED = 0.5  # the power of the channels' sum, over the sum of their powers. Unrelated channels have 1
_UNREADABLE = "The audio cannot be read: it is damaged, or is not WAV, FLAC, MP3, M4A, AAC, Ogg or WebM"


def decode(
    source: str | os.PathLike[str] | bytes, *, max_seconds: float = limits.MAX_UPLOAD_SECONDS
) -> tuple[np.ndarray, int]:
    """The mono float32 samples of an audio file or its bytes, and their rate. The name plays no part."""
    if isinstance(source, bytes):
        return _decode(io.BytesIO(source), max_seconds)
    try:
        # Opened again by number, since both decoders would take hints from a name.
        with Path(source).open("rb") as named, os.fdopen(named.fileno(), "rb", closefd=False) as file:
            return _decode(file if file.seekable() else io.BytesIO(file.read()), max_seconds)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def resample(samples: np.ndarray, rate: int, to_rate: int) -> np.ndarray:
    return samples if rate == to_rate else soxr.resample(samples, rate, to_rate)


def resampler(rate: int, to_rate: int) -> Callable[[np.ndarray, bool], np.ndarray]:
    """Like `resample`, for a stream. It takes a piece, and whether that is the last."""
    if rate == to_rate:
        return lambda samples, last: samples
    stream = soxr.ResampleStream(rate, to_rate, 1)
    return lambda samples, last: stream.resample_chunk(samples.astype(np.float32, copy=False), last)


def as_mono(samples: object) -> np.ndarray:
    """Mono float32 from a caller's array: floats, or PCM integers, with any channels on the shorter axis."""
    try:
        array = np.asarray(samples)
    except (TypeError, ValueError) as error:
        raise InputError(f"The samples must be an array of numbers: {error}") from error
    if array.ndim not in (1, 2) or not (array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)):
        raise InputError(
            f"The samples must be floats, int16 or int32, with one or two axes, not {array.dtype} {list(array.shape)}"
        )
    if array.dtype.kind == "i":
        array = array / -np.iinfo(array.dtype).min
    if array.ndim == 2 and array.size:
        channels = array if np.argmin(array.shape) else array.T
        array = _mono(channels, _lone_channel(_energies(channels)))
    return np.ascontiguousarray(array.ravel(), dtype=np.float32)


def _decode(file: BinaryIO, max_seconds: float) -> tuple[np.ndarray, int]:
    """libsndfile reads the lossless formats. It takes an MP3's length on trust, so FFmpeg reads all the rest."""
    magic = file.read(4)
    if not magic:
        raise InputError("The audio file is empty")
    if magic in (b"RIFF", b"RF64", b"FORM", b"fLaC"):
        try:
            return _read(_sndfile_blocks, file, max_seconds)
        except (soundfile.LibsndfileError, EOFError):
            pass  # such as a file written to a pipe, whose header has no length
    try:
        return _read(ffmpeg_blocks, file, max_seconds)
    except EOFError:
        raise InputError("The audio file holds no sound") from None


def _read(blocks: Callable[[BinaryIO], Iterable[Block]], file: BinaryIO, max_seconds: float) -> tuple[np.ndarray, int]:
    """A file whose channels cancel is read twice, since all its channels might not fit in memory."""
    file.seek(0)
    samples, rate, energies = _gather(blocks(file), max_seconds)
    if (channel := _lone_channel(energies)) is not None:
        del samples
        file.seek(0)
        samples, rate, _ = _gather(blocks(file), max_seconds, channel)
    return samples, rate


def _gather(
    blocks: Iterable[Block], max_seconds: float, channel: int | None = None
) -> tuple[np.ndarray, int, np.ndarray]:
    """Join blocks in mono, up to the limit, and add up their energies. Raises EOFError if they hold nothing."""
    kept: list[np.ndarray] = []
    count = first_rate = 0
    energies = np.zeros(0)
    for samples, rate in blocks:
        if not kept:
            check_range("The audio's sample rate", rate, limits.SAMPLE_RATES, whole=True)
            first_rate = rate
        elif rate != first_rate:
            raise InputError(f"The audio's sample rate changes midway, from {first_rate} to {rate} Hz")
        count += len(samples)
        if count > max_seconds * rate:
            raise InputError(f"The audio is longer than the limit of {max_seconds:g} s")
        kept.append(_mono(samples, channel))
        more = _energies(samples)
        energies = more + energies if more.shape == energies.shape else more
    if not count:
        raise EOFError
    return np.concatenate(kept), first_rate, energies


def _mono(channels: np.ndarray, channel: int | None) -> np.ndarray:
    return channels.mean(axis=1) if channel is None else channels[:, channel % channels.shape[1]].copy()


def _energies(channels: np.ndarray) -> np.ndarray:
    """Of each channel and then of their sum, without any DC offset. One channel has nothing to cancel it."""
    if channels.shape[1] == 1:
        return np.zeros(2)
    with np.errstate(all="ignore"):  # samples that are not finite are refused later
        rows = np.ascontiguousarray(channels.T, dtype=np.float32)
        return len(channels) * np.append(rows.var(axis=1), rows.sum(axis=0).var())


def _lone_channel(energies: np.ndarray) -> int | None:
    """The loudest channel, if they cancel when mixed, as they do when one is wired the wrong way round."""
    return int(np.argmax(energies[:-1])) if energies[-1] < _CANCELLED * energies[:-1].sum() else None


def _sndfile_blocks(file: BinaryIO) -> Iterator[Block]:
    with soundfile.SoundFile(file) as sound:
        while len(block := sound.read(_BLOCK_VALUES // sound.channels, dtype="float32", always_2d=True)):
            yield block, sound.samplerate


def ffmpeg_blocks(file: BinaryIO) -> Iterator[Block]:
    try:
        import av
    except ModuleNotFoundError as error:
        raise SetupError("Reading audio other than WAV, AIFF and FLAC needs PyAV. Run: pip install av") from error

    # No protocol is called "none", so nothing but `file` can be opened.
    confined = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    # Before version 19, which has no such argument, PyAV refuses a file whose tags are not UTF-8.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with av.open(file, "r", container_options=confined, **lenient) as container:
            if not container.streams.audio:
                return
            to_float = av.AudioResampler(format="flt")
            for coded in container.decode(audio=0):
                for frame in to_float.resample(coded):
                    yield frame.to_ndarray().reshape(frame.samples, -1), frame.sample_rate
    except (av.FFmpegError, ValueError) as error:
        raise InputError(_UNREADABLE) from error
