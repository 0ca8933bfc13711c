"""The reference clip that a command's flags name."""

from pathlib import Path
from typing import Annotated

from f5serve import demo
from f5serve.cli.flags import flag
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError

ReferenceAudio = Annotated[
    Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
]
ReferenceText = Annotated[str | None, flag("reference_text", "The words that the clip says.")]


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
