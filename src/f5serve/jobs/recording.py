"""A job's audio files, from a text or a manifest. What could not be written is refused before any model loads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from f5serve.audio.decode import decode
from f5serve.audio.files import SUFFIXES
from f5serve.client.manifest import read_manifest
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.jobs.subtitles import SUBTITLE_FORMATS

CLIPS_KEPT = 16  # a manifest may name thousands


@dataclass(frozen=True)
class Recording:
    """What to say, in whose voice, and where to write it."""

    text: str
    reference_audio: Path | bytes
    reference_text: str
    output: Path
    subtitles: Path | None = None
    voice: str | None = None  # a stored voice, which takes the place of the reference

    @property
    def clip(self) -> Clip:
        return _read_clip(self.reference_audio, self.reference_text)


def text_job(
    text: str, audio: Path, transcript: str, output: Path, subtitles: str | None, voice: str | None = None
) -> list[Recording]:
    """`subtitles` is a file's name, or a format for a file beside the audio."""
    check_choice(f"The suffix of {output}", output.suffix.lower(), tuple(SUFFIXES))
    if not text.strip():
        raise InputError("text is empty")
    if subtitles and Path(subtitles).suffix:
        check_choice(f"The suffix of {subtitles}", Path(subtitles).suffix.lower()[1:], SUBTITLE_FORMATS)
        captions: Path | None = Path(subtitles)
    else:
        captions = _beside(output, subtitles)
    return _sparing_clips([Recording(text, audio, transcript, output, captions, voice)])


def manifest_job(
    manifest: Path,
    folder: Path,
    format: str,
    subtitles: str | None,
    encoding: str | None = None,
    needs_transcript: Callable[[], bool] = lambda: True,
) -> list[Recording]:
    """A file in `folder` for each line. `subtitles` is a format. `needs_transcript` is asked if a line has none."""
    check_choice("format", format, tuple(suffix[1:] for suffix in SUFFIXES))
    if folder.suffix.lower() in SUFFIXES or folder.is_file():
        raise InputError(f"A manifest makes a file for each line, so the output must be a folder, not {folder}")
    recordings = []
    for line in read_manifest(manifest, encoding=encoding, needs_transcript=needs_transcript):
        output = folder / f"{line.id}.{format}"
        recordings.append(Recording(line.text, line.prompt_audio, line.prompt_text, output, _beside(output, subtitles)))
    return _sparing_clips(recordings)


@lru_cache(CLIPS_KEPT)
def _read_clip(audio: Path | bytes, transcript: str) -> Clip:
    return Clip(*decode(audio), transcript)


def _beside(output: Path, format: str | None) -> Path | None:
    if format is None:
        return None
    check_choice("subtitles", format, SUBTITLE_FORMATS)
    return output.with_suffix(f".{format}")


def _sparing_clips(recordings: list[Recording]) -> list[Recording]:
    clips = {each.reference_audio.resolve() for each in recordings if isinstance(each.reference_audio, Path)}
    for recording in recordings:
        if recording.output.resolve() in clips:
            raise InputError(f"{recording.output} is a reference clip, and would be overwritten. Choose another output")
    return recordings
