"""The reference clip or stored voice that a command's flags name."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from f5serve import demo
from f5serve.cli.flags import flag
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SetupError
from f5serve.core.extras import needs_extra
from f5serve.core.fields import declarations
from f5serve.core.options import Options
from f5serve.gateway.config import Config
from f5serve.gateway.keys import owner_named

if TYPE_CHECKING:
    from f5serve.cli.endpoint import Server
    from f5serve.gateway.voices.store import VoiceStore
    from f5serve.streaming.speakers import FindVoice

Audio = TypeVar("Audio", bound=Path | bytes)

ReferenceAudio = Annotated[
    Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
]
ReferenceText = Annotated[str | None, flag("reference_text", "The words that the clip says. Some models need none.")]
VoicesDir = Annotated[Path | None, flag("voices_dir", declarations(Config)["voices_dir"].help)]
KeyName = Annotated[str, flag("key_name", "Act for the API keys of this name. The operator's voices are shared.")]


def choose_clip(audio: Audio | None, transcript: str | None) -> tuple[Audio | Path, str]:
    """What --reference-audio and --reference-text name, or the bundled clip if both are left out."""
    if audio is None and transcript is None:
        return demo.clip()
    if audio is None or transcript is None:
        raise InputError(
            "--reference-audio and --reference-text go together: a clip, and the words that it says. "
            "They may be blank for a model that needs no transcript"
        )
    return audio, transcript


def read_clip(audio: Path | bytes | None, transcript: str | None) -> Clip:
    from f5serve.audio.decode import decode

    audio, transcript = choose_clip(audio, transcript)
    return Clip(*decode(audio), transcript)


def transcript_of(audio: Path, asr_model: str | None = None, language: str | None = None) -> tuple[bytes, str]:
    """A clip as a WAV file, cut if it is long, and the words that Whisper hears in it. Each run gives the same."""
    from f5serve.client.job_protocol import exact_wav

    with transcribing(asr_model, language) as transcribed:
        clip = transcribed(audio)
    return exact_wav(clip), clip.transcript


@contextmanager
def transcribing(asr_model: str | None, language: str | None) -> Iterator[Callable[[Path], Clip]]:
    """Gives a function that treats a clip as a new stored voice's, and shows what was heard. Whisper loads once."""
    from f5serve.asr.child import WhisperChild
    from f5serve.gateway.voices.upload import VoiceUpload

    def transcribed(audio: Path) -> Clip:
        upload = VoiceUpload(whisper, audio, None, {})
        try:
            clip = upload.clip(None, language)
        except SetupError as error:
            raise SetupError(
                f"{audio} has no transcript. Give the words that it says (--reference-text, or ref_text in a TOML "
                f"file), or let Whisper write them. {error}"
            ) from error
        typer.echo(f"{audio}: {' '.join(upload.notes)}\n  {clip.transcript}", err=True)
        return clip

    # On the CPU, since a GPU could round to another word, and a job would then make every chunk again.
    with closing(WhisperChild(asr_model or Config.asr_model, "cpu")) as whisper:
        yield transcribed


def open_store(voices_dir: Path | None) -> "VoiceStore":
    with needs_extra("gateway", "Using stored voices"):
        from f5serve.gateway.voices.store import VoiceStore
    return VoiceStore(voices_dir)


def voice_finder(voices_dir: Path | None, key_name: str, server: "Server | None" = None) -> "FindVoice":
    """A gateway's voices, or else this host's. Each is read once, and only if it is asked for."""

    @cache
    def find(name: str) -> tuple[Clip, Options]:
        if server and server.is_gateway:
            with closing(server.gateway()) as gateway:
                return gateway.voice(name)
        voice, clip = open_store(voices_dir).load(owner_named(key_name), name)
        return clip, Options(**voice.options)

    return find
