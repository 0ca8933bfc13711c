"""The reference clip that a command's flags name."""

from pathlib import Path

from f5serve import demo
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError


def choose_clip(audio: Path | None, transcript: str | None) -> tuple[Path, str]:
    """What --reference-audio and --reference-text name, or the bundled clip if both are left out."""
    if audio is None and transcript is None:
        return demo.clip()
    if audio is None or transcript is None:
        raise InputError("--reference-audio and --reference-text go together: a clip, and the words that it says")
    return audio, transcript


def read_clip(audio: Path | None, transcript: str | None) -> Clip:
    from f5serve.audio.decode import decode

    audio, transcript = choose_clip(audio, transcript)
    return Clip(*decode(audio), transcript)
