"""Write sound to a file, so that the file is either whole or as it was before.

A file takes its rate and resampler from the same place as `Encoder`, but its codecs are libsndfile's. PyAV's wheels
cannot encode mono Vorbis, and writing a file does not need PyAV to be installed.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile

from f5serve.audio.decode import resampler
from f5serve.audio.encode import output_rate
from f5serve.core.errors import InputError
from f5serve.core.writing import check_replaceable, explained, replacing

SUFFIXES = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
_BLOCK = 65_536  # libsndfile's Vorbis encoder puts a whole write on the stack


def save_audio(path: str | os.PathLike[str], samples: np.ndarray, rate: int) -> None:
    with audio_writer(path, rate) as write:
        write(samples)


def check_writable(path: Path) -> None:
    """Refuse a name that `audio_writer` would refuse, before any speech is made for it."""
    _suffix(path)
    check_replaceable(path)


@contextmanager
def audio_writer(path: str | os.PathLike[str], rate: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that appends mono samples at `rate` to `path`, in the format that its suffix names.

    A name that cannot be written is refused on entry. The file appears when the block ends without an error.
    """
    target = Path(path)
    suffix = _suffix(target)
    container, subtype = SUFFIXES[suffix]
    file_rate = output_rate(suffix[1:], rate) if suffix in (".mp3", ".opus") else rate  # the others carry any rate
    resample = resampler(rate, file_rate)
    with replacing(target) as file:
        sink = _Sink(file, target)
        sound = None

        def write(samples: np.ndarray, last: bool = False) -> None:
            assert sound is not None
            samples = resample(samples, last)
            for start in range(0, len(samples), _BLOCK):
                with sink.in_use():
                    sound.write(np.clip(samples[start : start + _BLOCK], -1, 1))

        try:
            with sink.in_use():
                sound = soundfile.SoundFile(sink, "w", file_rate, 1, subtype, format=container)
            yield write
            write(np.zeros(0, np.float32), last=True)
            with sink.in_use():
                sound.close()
        finally:
            if sound is not None and not sound.closed:
                with suppress(InputError), sink.in_use():  # the first error is the one to report
                    sound.close()


def _suffix(target: Path) -> str:
    if (suffix := target.suffix.lower()) not in SUFFIXES:
        raise InputError(f"Cannot write {target}: its name must end in one of {', '.join(SUFFIXES)}")
    return suffix


class _Sink:
    """The file that libsndfile writes to. Left to itself, it ignores some failed writes, and hides why others failed.

    An exception cannot pass through its callbacks, so the first failure is kept until its call has returned.
    """

    def __init__(self, file: BinaryIO, target: Path) -> None:
        self._file, self._target = file, target
        self._failure: OSError | None = None

    def write(self, data: bytes) -> int:
        self._attempt(lambda: self._file.write(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._attempt(lambda: self._file.seek(offset, whence))

    def tell(self) -> int:
        return self._attempt(self._file.tell)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wrap each call of libsndfile."""
        with _signals_held(), explained(self._target):
            try:
                yield
            except soundfile.LibsndfileError as error:
                raise self._failure or OSError(error.error_string) from error
            if self._failure:
                raise self._failure

    def _attempt(self, action: Callable[[], int]) -> int:
        try:
            return 0 if self._failure else action()
        except OSError as error:
            self._failure = error
            return 0


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off the handlers of Ctrl-C and SIGTERM. In a callback their exception would be lost, and a write with it."""
    heeded = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in heeded if callable(handler := signal.getsignal(number))}
    came: list[signal.Signals] = []
    for number in handlers:
        signal.signal(number, lambda which, _: came.append(signal.Signals(which)))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in came:
            handlers[number](number, None)
