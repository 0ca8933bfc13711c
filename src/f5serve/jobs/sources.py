"""Turn a text or a manifest into recordings, refusing before any model loads what could not be written."""

from pathlib import Path

from f5serve.audio.files import FORMATS
from f5serve.client.manifest import read_manifest
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.jobs import subtitles as subtitle_files
from f5serve.jobs.recording import Recording, prepare_clip


def text_job(text: str, audio: Path, transcript: str, output: Path, subtitles: str | None) -> list[Recording]:
    """`subtitles` is a file's name, or a format for a file beside the audio."""
    check_choice(f"The suffix of {output}", output.suffix.lower(), tuple(FORMATS))
    if not text.strip():
        raise InputError("text is empty")
    prepare_clip(audio, transcript)
    if subtitles and Path(subtitles).suffix:
        check_choice(f"The suffix of {subtitles}", Path(subtitles).suffix.lower()[1:], subtitle_files.FORMATS)
        captions: Path | None = Path(subtitles)
    else:
        captions = _beside(output, subtitles)
    return _sparing_clips([Recording(text, audio, transcript, output, captions)])


def manifest_job(manifest: Path, folder: Path, format: str, subtitles: str | None) -> list[Recording]:
    """A file in `folder` for each line. `subtitles` is a format."""
    check_choice("format", format, tuple(suffix[1:] for suffix in FORMATS))
    if folder.suffix.lower() in FORMATS or folder.is_file():
        raise InputError(f"A manifest makes a file for each line, so the output must be a folder, not {folder}")
    recordings = []
    for entry in read_manifest(manifest):
        output = folder / f"{entry.id}.{format}"
        recordings.append(
            Recording(entry.text, entry.prompt_audio, entry.prompt_text, output, _beside(output, subtitles))
        )
    return _sparing_clips(recordings)


def _beside(output: Path, format: str | None) -> Path | None:
    if format is None:
        return None
    check_choice("subtitles", format, subtitle_files.FORMATS)
    return output.with_suffix(f".{format}")


def _sparing_clips(recordings: list[Recording]) -> list[Recording]:
    clips = {each.reference_audio.resolve() for each in recordings if isinstance(each.reference_audio, Path)}
    for recording in recordings:
        if recording.output.resolve() in clips:
            raise InputError(f"{recording.output} is a reference clip, and would be overwritten. Choose another output")
    return recordings
