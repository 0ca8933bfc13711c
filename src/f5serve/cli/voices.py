"""`f5serve voices`: manage the voice store on this host. Running gateways see each change at once."""

import inspect
import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from f5serve.cli.clips import KeyName, VoicesDir, open_store
from f5serve.cli.flags import Command, declared_flag, flag, is_typed
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations
from f5serve.core.options import VOICE, Options
from f5serve.core.settings import Settings
from f5serve.gateway.config import Config
from f5serve.gateway.keys import OPERATOR, owner_named
from f5serve.text.files import read_text

app = typer.Typer(help="Manage stored voices. Running gateways see each change at once.", no_args_is_help=True)


AsrModel = Annotated[str, flag("asr_model", declarations(Config)["asr_model"].help)]
VoiceName = Annotated[str, typer.Argument(help="A voice's name or id.")]
Alias = Annotated[str, typer.Argument(help="One of OpenAI's voice names, such as alloy.")]
Transcript = Annotated[str | None, flag("transcript", "What the clip says. Whisper writes it if it is left out.")]
TranscriptFile = Annotated[Path | None, flag("transcript_file", "A text file with the transcript.")]
NoTranscript = Annotated[bool, flag("no_transcript", "Store none. Only a model that needs none can use the voice.")]
Model = Annotated[str | None, flag("model", "If this model needs no transcript, the lack of Whisper is no error.")]
Route = Annotated[
    str | None,
    flag("route", "The model that speaks it, as the gateway names it. Blank for none.", envvar="F5SERVE_VOICE_ROUTE"),
]


def _with_voice_options(command: Command) -> Command:
    """Flags for `**options`. Their variables are their own, so that F5SERVE_LANGUAGE is not stored in every voice."""
    *own, _ = inspect.signature(command).parameters.values()
    for name, option in declarations(Options, VOICE).items():
        annotation = declared_flag(option, envvar=f"F5SERVE_VOICE_{name.upper()}", show_default=False)
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return command


@app.command("list")
def list_voices(voices_dir: VoicesDir = None, key_name: KeyName = OPERATOR) -> None:
    """List the voices, one on a line: id, seconds, name, model and aliases."""
    store, owner = open_store(voices_dir), owner_named(key_name)
    aliases = store.aliases(owner)
    for voice in store.voices(owner):
        bound = "".join(f"  [{name}]" for name, id in aliases.items() if id == voice.id)
        model = f"  ({voice.model})" if voice.model else ""
        typer.echo(f"{voice.id:30}  {voice.seconds:5.1f} s  {voice.name}{model}{bound}")


@app.command()
def show(
    voice: VoiceName,
    output: Annotated[Path | None, flag("output", "Write the clip to this file.", "-o")] = None,
    voices_dir: VoicesDir = None,
    key_name: KeyName = OPERATOR,
) -> None:
    """Print a voice as JSON."""
    from f5serve.audio.files import save_audio

    found, clip = open_store(voices_dir).load(owner_named(key_name), voice)
    typer.echo(json.dumps(asdict(found), ensure_ascii=False, indent=2))
    if output:
        save_audio(output, clip.samples, clip.rate)


@app.command(help="Check a clip, and store it as a new voice.")
@app.command("replace", help="Change a voice's clip, transcript, model or options. What is left out is kept.")
@_with_voice_options
def add(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The voice's name.")],
    audio: Annotated[Path | None, typer.Argument(help="The clip: 5 to 12 s of one speaker is best.")] = None,
    transcript: Transcript = None,
    transcript_file: TranscriptFile = None,
    no_transcript: NoTranscript = False,
    asr_model: AsrModel = Config.asr_model,
    model: Model = None,
    route: Route = None,
    voices_dir: VoicesDir = None,
    key_name: KeyName = OPERATOR,
    **options: Any,
) -> None:
    from f5serve.gateway.voices.upload import VoiceUpload
    from f5serve.gateway.voices.whisper import Whisper

    store = open_store(voices_dir)
    is_new = context.info_name == "add"
    if is_new and audio is None:
        raise InputError("Give the clip's file after the voice's name")
    if transcript is not None and transcript_file:
        raise InputError("Give --transcript or --transcript-file, not both")
    given = {option: value for option, value in options.items() if value is not None}
    with closing(Whisper(asr_model)) as whisper:
        upload = VoiceUpload(
            whisper,
            audio,
            read_text(transcript_file) if transcript_file else transcript,
            given,
            model=route,
            no_transcript=no_transcript,
            needs_transcript=lambda _: _needs_transcript(model),
        )
        voice = (store.create if is_new else store.replace)(owner_named(key_name), name, upload)
    if is_typed(context, "model") and not voice.model:
        upload.notes.append("--model is not stored. To choose which of a gateway's models speaks it, give --route.")
    typer.echo("\n".join([f"{voice.id}  {voice.name}: {voice.transcript or '(no transcript)'}", *upload.notes]))


def _needs_transcript(model: str | None) -> bool:
    from f5serve.cli.endpoint import needs_transcript

    return not model or needs_transcript(Settings(model=model))


@app.command()
def delete(voice: VoiceName, voices_dir: VoicesDir = None, key_name: KeyName = OPERATOR) -> None:
    """Delete a voice."""
    typer.echo(f"Deleted {open_store(voices_dir).delete(owner_named(key_name), voice)}")


@app.command()
def bind(alias: Alias, voice: VoiceName, voices_dir: VoicesDir = None, key_name: KeyName = OPERATOR) -> None:
    """Make one of OpenAI's voice names stand for a voice."""
    typer.echo(f"{alias} is now {open_store(voices_dir).bind(owner_named(key_name), alias, voice)}")


@app.command()
def unbind(alias: Alias, voices_dir: VoicesDir = None, key_name: KeyName = OPERATOR) -> None:
    """Undo `bind`."""
    open_store(voices_dir).bind(owner_named(key_name), alias, None)
