"""Write sound to a file, so that the file is either whole or as it was before."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from f5serve.core.errors import InputError
from f5serve.core.limits import SAMPLE_RATE

FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
_BLOCK = 65_536  # libsndfile's Vorbis encoder puts a whole write on the stack


def save_audio(path: str | os.PathLike[str], samples: np.ndarray, rate: int = SAMPLE_RATE) -> None:
    with audio_writer(path, rate) as write:
        write(samples)


def check_writable(path: Path) -> None:
    """Refuse a name that `audio_writer` would refuse."""
    _begin(path).unlink()


@contextmanager
def audio_writer(path: str | os.PathLike[str], rate: int = SAMPLE_RATE) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that appends mono samples to `path`, in the format that its suffix names.

    A name that cannot be written is refused on entry, before any speech is made for it. The file appears when
    the block ends without an error.
    """
    target = Path(path)
    partial = _begin(target)
    container, subtype = FORMATS[target.suffix.lower()]
    try:
        with _writing(target):
            file = soundfile.SoundFile(os.fsencode(partial), "w", rate, 1, subtype, format=container)

        def write(samples: np.ndarray) -> None:
            with _writing(target):
                for start in range(0, len(samples), _BLOCK):
                    file.write(np.clip(samples[start : start + _BLOCK], -1, 1))

        with file:
            yield write
        with _writing(target):
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _begin(target: Path) -> Path:
    """A new, empty file beside `target`."""
    if target.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot write {target}: its name must end in one of {', '.join(FORMATS)}")
    partial = target.with_name(f".{secrets.token_hex(8)}.part")
    with _writing(target):
        if target.is_dir():
            raise InputError(f"Cannot write {target}: it is a folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    return partial


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise InputError(f"Cannot write {target}: {error.error_string}") from error
