"""A job's audio files, from a book or a manifest. What could not be written is refused before any model loads."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from f5serve.audio.decode import decode
from f5serve.audio.file_formats import SUFFIXES
from f5serve.books.book import Book
from f5serve.client.manifest import read_manifest
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.jobs.subtitles import SUBTITLE_FORMATS

CLIPS_KEPT = 16  # a manifest may name thousands
CHAPTERED_SUFFIXES = (".m4b", ".m4a")

_UNSAFE_IN_NAMES = re.compile(r'[\\/:*?"<>|]')  # on some system or other
_NAME_BYTES = 120


class Track(NamedTuple):
    """One audio file."""

    output: Path
    subtitles: Path | None


@dataclass(frozen=True)
class Recording:
    """What to say, in whose voice, and where to write it."""

    book: Book
    reference_audio: Path | bytes
    reference_text: str
    output: Path  # a file, or the folder of the tracks
    tracks: tuple[Track, ...]  # one, or one for each chapter
    voice: str | None = None  # a stored voice, which takes the place of the reference
    is_audiobook: bool = False  # its files have tags, and silence around each chapter

    @property
    def clip(self) -> Clip:
        return _read_clip(self.reference_audio, self.reference_text)

    @property
    def is_folder(self) -> bool:
        return self.output != self.tracks[0].output

    def strays(self) -> list[Path]:
        """Files in its folder that are named like chapters and are none, such as those of an earlier draft."""
        alike = self.output.glob(f"[0-9][0-9]*{self.tracks[0].output.suffix}") if self.is_folder else ()
        return sorted(set(alike) - {track.output for track in self.tracks})

    def track_of(self, chapter: int) -> Track:
        return self.tracks[chapter if self.is_folder else 0]


def text_job(
    text: str | Book,
    audio: Path | bytes,
    transcript: str,
    output: Path,
    subtitles: str | None,
    voice: str | None = None,
    *,
    format: str | None = None,
    is_audiobook: bool = False,
) -> list[Recording]:
    """`subtitles` is a format for a file beside the audio, or a file's name.

    With a `format`, `output` is a folder that gets a file for each chapter. That is an audiobook, as an .m4b is.
    """
    book = Book(text) if isinstance(text, str) else text
    if format:
        files = [output / f"{_chapter_name(book, index)}.{format}" for index in range(len(book.chapters))]
        tracks = tuple(Track(file, _beside(file, subtitles)) for file in files)
    else:
        tracks = (Track(output, _named_or_beside(output, subtitles)),)
    if not book.text or book.text.isspace():
        raise InputError("text is empty")
    is_audiobook |= bool(format) or output.suffix.lower() in CHAPTERED_SUFFIXES
    if not (is_audiobook or book.reads_alike_in_chapters()):  # such a job has always read its text as one
        book = Book(book.text)
    return [Recording(book, audio, transcript, output, tracks, voice, is_audiobook)]


def manifest_job(
    manifest: Path,
    folder: Path,
    format: str,
    subtitles: str | None,
    encoding: str | None = None,
    needs_transcript: Callable[[], bool] = lambda: True,
) -> list[Recording]:
    """A file in `folder` for each line. `subtitles` is a format. `needs_transcript` is asked if a line has none."""
    recordings = []
    for line in read_manifest(manifest, encoding=encoding, needs_transcript=needs_transcript):
        output = folder / f"{line.id}.{format}"
        tracks = (Track(output, _beside(output, subtitles)),)
        recordings.append(Recording(Book(line.text), line.prompt_audio, line.prompt_text, output, tracks))
    spare_clips((each.output for each in recordings), (each.reference_audio for each in recordings))
    return recordings


def check_folder(folder: Path, format: str) -> None:
    check_choice("format", format, tuple(suffix[1:] for suffix in SUFFIXES))
    if folder.suffix.lower() in SUFFIXES or os.path.isfile(folder):  # noqa: PTH113 (Path.is_file may raise)
        raise InputError(
            f"A manifest or --format makes a file for each part, so the output must be a folder, not {folder}"
        )


def spare_clips(outputs: Iterable[Path], clips: Iterable[Path | bytes]) -> None:
    spared = {clip.resolve() for clip in set(clips) if isinstance(clip, Path)}
    for output in outputs:
        if output.resolve() in spared:
            raise InputError(f"{output} is a reference clip, and would be overwritten. Choose another output")


@lru_cache(CLIPS_KEPT)
def _read_clip(audio: Path | bytes, transcript: str) -> Clip:
    return Clip(*decode(audio), transcript)


def _chapter_name(book: Book, index: int) -> str:
    """The number puts the names in order, and keeps them from being alike, hidden or a device's."""
    title = " ".join(_UNSAFE_IN_NAMES.sub(" ", book.chapter_title(index)).split())
    short = os.fsdecode(title.encode()[:_NAME_BYTES].decode(errors="ignore").encode())  # UTF-8 under any locale
    return f"{index + 1:0{max(2, len(str(len(book.chapters))))}} {short}".rstrip(" .")


def _named_or_beside(output: Path, subtitles: str | None) -> Path | None:
    if not (subtitles and Path(subtitles).suffix):
        return _beside(output, subtitles)
    check_choice(f"The suffix of {subtitles}", Path(subtitles).suffix.lower()[1:], SUBTITLE_FORMATS)
    return Path(subtitles)


def _beside(output: Path, format: str | None) -> Path | None:
    if format is None:
        return None
    check_choice("subtitles", format, SUBTITLE_FORMATS)
    return output.with_suffix(f".{format}")
