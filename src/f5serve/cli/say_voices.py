"""Who speaks for `say`: a clip, a stored voice, or the voices of an upstream file."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from f5serve.cli.clips import choose_clip, read_clip, transcript_of, voice_finder
from f5serve.cli.endpoint import Server
from f5serve.cli.say_flags import SayFlags
from f5serve.cli.toml_flags import toml_voices
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.jobs.upstream_toml import MAIN, UpstreamJob
from f5serve.streaming.speakers import FindVoice


class Voices(NamedTuple):
    find: FindVoice
    name: str | None  # of the voice that begins, which takes the place of `reference`
    reference: tuple[Path | bytes, str]  # a clip and its transcript
    files: list[Path]  # of the clips, which no output may overwrite

    def main(self) -> tuple[Clip, Options]:
        return self.find(self.name) if self.name else (read_clip(*self.reference), Options())


def choose_voices(
    flags: SayFlags,
    upstream: UpstreamJob | None,
    server: Server | None,
    language: str | None,
    needs_transcript: Callable[[], bool],
) -> Voices:
    """Whisper writes a transcript that is needed and was not given."""
    stored = voice_finder(flags.voices_dir, flags.key_name, server)
    audio, transcript = flags.reference_audio, flags.reference_text
    name = None if audio else flags.voice
    if upstream:
        find, files = toml_voices(
            upstream,
            stored,
            name,
            audio,
            transcript,
            needs_transcript=needs_transcript,
            asr_model=flags.asr_model,
            language=language,
        )
        return Voices(find, MAIN, choose_clip(None, None), files)
    if audio and transcript is None and needs_transcript():
        return Voices(stored, None, transcript_of(audio, flags.asr_model, language), [audio])
    clip, transcript = choose_clip(audio, (transcript or "") if audio else transcript)
    return Voices(stored, name, (clip, transcript), [clip])
