"""The reference clip or stored voice that a command's flags name."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from f5serve import demo
from f5serve.cli.flags import flag
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.fields import declarations
from f5serve.core.options import Options
from f5serve.gateway.config import Config
from f5serve.gateway.keys import owner_named

if TYPE_CHECKING:
    from f5serve.gateway.voices.store import VoiceStore
    from f5serve.streaming.speakers import FindVoice

ReferenceAudio = Annotated[
    Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
]
ReferenceText = Annotated[str | None, flag("reference_text", "The words that the clip says. Some models need none.")]
VoicesDir = Annotated[Path | None, flag("voices_dir", declarations(Config)["voices_dir"].help)]
KeyName = Annotated[str, flag("key_name", "Act for the API keys of this name. The operator's voices are shared.")]


def choose_clip(audio: Path | None, transcript: str | None) -> tuple[Path, str]:
    """What --reference-audio and --reference-text name, or the bundled clip if both are left out."""
    if audio is None and transcript is None:
        return demo.clip()
    if audio is None or transcript is None:
        raise InputError(
            "--reference-audio and --reference-text go together: a clip, and the words that it says. "
            "They may be blank for a model that needs no transcript"
        )
    return audio, transcript


def read_clip(audio: Path | None, transcript: str | None) -> Clip:
    from f5serve.audio.decode import decode

    audio, transcript = choose_clip(audio, transcript)
    return Clip(*decode(audio), transcript)


def open_store(voices_dir: Path | None) -> "VoiceStore":
    with needs_extra("gateway", "Using stored voices"):
        from f5serve.gateway.voices.store import VoiceStore
    return VoiceStore(voices_dir)


def voice_finder(voices_dir: Path | None, key_name: str) -> "FindVoice":
    """The store is opened only if a voice is asked for."""

    @cache
    def find(name: str) -> tuple[Clip, Options]:
        voice, clip = open_store(voices_dir).load(owner_named(key_name), name)
        return clip, Options(**voice.options)

    return find
