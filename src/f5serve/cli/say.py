"""`f5serve say`: speak a text into a file, in this process or through a server."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from f5serve.cli.clips import KeyName, ReferenceAudio, ReferenceText, VoicesDir, choose_clip, read_clip, voice_finder
from f5serve.cli.flags import flag, refuse_flags, with_options, with_settings
from f5serve.cli.stopping import stoppable
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SynthesisError
from f5serve.core.futures import first_done
from f5serve.core.options import OPTIONS, Options
from f5serve.core.settings import SETTINGS, Settings
from f5serve.core.writing import explained
from f5serve.gateway.keys import OPERATOR
from f5serve.text.directions import read_directions
from f5serve.text.files import read_text
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.screening import screen

if TYPE_CHECKING:  # `--help` would spend a tenth of a second on it
    import numpy as np

    from f5serve.audio.speech import Speech
    from f5serve.cli.script import Script

STDOUT = Path("-")

app = typer.Typer()
_job_flag = partial(flag, rich_help_panel="Batch jobs")


@app.command()
@with_options
@with_settings
def say(
    context: typer.Context,
    settings: Settings,
    options: Options,
    text: Annotated[str | None, typer.Argument(help="What to say. Or give --file or --manifest.")] = None,
    output: Annotated[
        Path | None,
        flag(
            "output",
            "A .wav, .flac, .mp3, .ogg or .opus file, - for WAV on standard output, or a manifest's folder.",
            "-o",
            show_default="speech.wav, or speech/",
        ),
    ] = None,
    reference_audio: ReferenceAudio = None,
    reference_text: ReferenceText = None,
    voice: Annotated[str | None, flag("voice", "A stored voice's name or id, in place of a clip.")] = None,
    voices_dir: VoicesDir = None,
    key_name: KeyName = OPERATOR,
    dry_run: Annotated[
        bool, flag("dry_run", "Print what would be spoken, a chunk a line, and load no weights.")
    ] = False,
    server: Annotated[
        str | None, flag("server", "Speak through the Triton whose gRPC port is at HOST:PORT, and load no model.")
    ] = None,
    stream: Annotated[bool, flag("stream", "Write audio as it is made, beginning with a short chunk.")] = False,
    file: Annotated[Path | None, _job_flag("file", "Read a text file of any length, as a job that can resume.")] = None,
    manifest: Annotated[
        Path | None, _job_flag("manifest", "Make a file for each line of utt|prompt_text|prompt_wav|gt_text.")
    ] = None,
    encoding: Annotated[
        str | None, _job_flag("encoding", "Of the file or manifest, such as cp1250. Detected if left out.")
    ] = None,
    format: Annotated[str | None, _job_flag("format", "Of a manifest's files: wav, flac, mp3, ogg or opus.")] = None,
    subtitles: Annotated[
        str | None, _job_flag("subtitles", "srt or vtt for a file beside the audio, or that file's name.")
    ] = None,
    timestamps: Annotated[
        bool, _job_flag("timestamps", "Put each word's time in the subtitles: a tag in vtt, or a cue in srt.")
    ] = False,
    chunk_store: Annotated[
        Path | None, _job_flag("chunk_store", "The folder of finished chunks. By default it is in f5serve's cache.")
    ] = None,
) -> None:
    """Speak text in a voice, here or through a server."""
    if sum(source is not None for source in (text, file, manifest)) != 1:
        raise InputError("Give one thing to say: TEXT, --file or --manifest")
    _refuse_idle_flags(context, server=bool(server), manifest=bool(manifest), file=bool(file))
    if not subtitles:
        refuse_flags(context, ["timestamps"], "without --subtitles, which hold the words' times")
    if reference_audio or reference_text is not None:
        refuse_flags(context, ["voice"], "with --reference-audio or --reference-text. Give one voice")
    text = read_text(file, encoding) if file else text or ""
    voice = None if reference_audio else voice
    needs_transcript = cache(partial(_needs_transcript, settings, server))
    if reference_audio and reference_text is None and not needs_transcript():
        reference_text = ""
    find_voice, reference = voice_finder(voices_dir, key_name), choose_clip(reference_audio, reference_text)
    lexicon = read_lexicon(settings.lexicon) if server and settings.lexicon else {}
    screen(text)  # these mistakes show before a model is loaded
    for name in read_directions(text).voices:
        find_voice(name)
    output = output or Path("speech" if manifest else "speech.wav")
    if stream or output == STDOUT or not (file or manifest or subtitles):
        from f5serve.cli.script import Script

        refuse_flags(context, ["manifest", "subtitles"], "with --stream or -o -")
        refuse_flags(context, ["chunk_store"], "outside a batch job")
        clip, defaults = find_voice(voice) if voice else (read_clip(*reference), Options())
        script = Script(text, clip, defaults, options.seeded(), stream or bool(file), lexicon, find_voice)
        if dry_run:
            _print_script(script, settings, server)
        else:
            _say(script, output, settings, server)
        return
    from f5serve.cli.say_job import print_job, say_job
    from f5serve.jobs.recording import manifest_job, text_job

    if manifest:
        recordings = manifest_job(manifest, output, format or "wav", subtitles, encoding, needs_transcript)
    else:
        recordings = text_job(text, *reference, output, subtitles, voice)
        _check_clip(find_voice(voice)[0] if voice else recordings[0].clip, settings, server)
    if dry_run:
        print_job(recordings, options, settings, server, lexicon, find_voice)
    else:
        say_job(recordings, output, options, settings, server, chunk_store, lexicon, find_voice, timestamps=timestamps)


def _refuse_idle_flags(context: typer.Context, *, server: bool, manifest: bool, file: bool) -> None:
    if server:
        of_the_model = sorted(SETTINGS.keys() - OPTIONS - {"lexicon"})
        refuse_flags(context, of_the_model, "with --server. Give it to `f5serve serve`")
    if manifest:
        of_one_voice = ["reference_audio", "reference_text", "voice"]
        refuse_flags(context, of_one_voice, "with --manifest, whose lines name their own voices")
    else:
        refuse_flags(context, ["format"], "without --manifest. The output's suffix names its format")
    if not (file or manifest):
        refuse_flags(context, ["encoding"], "without --file or --manifest")


def _needs_transcript(settings: Settings, server: str | None) -> bool:
    from f5serve.cli.endpoint import needs_transcript

    return needs_transcript(settings, server)


def _print_script(script: "Script", settings: Settings, server: str | None) -> None:
    from f5serve.cli.endpoint import preview_info
    from f5serve.cli.script import print_chunks

    print_chunks(script.plan(preview_info(settings, server))[0])


def _say(script: "Script", output: Path, settings: Settings, server: str | None) -> None:
    from f5serve.cli.endpoint import open_endpoint

    _check_output(output)
    if not server:
        _check_clip(script.clip, settings, server)
    with open_endpoint(settings, server) as model, stoppable() as check:
        began, waits, seconds = time.monotonic(), [], 0.0
        pieces = _awaited(model.speak(script), check)
        if (first := next(pieces, None)) is None:
            raise SynthesisError("The server's stream held no audio")
        with _open_output(output, first.sample_rate) as write:  # only a reply states the rate
            for piece in chain([first], pieces):
                waits.append(time.monotonic() - began)
                write(piece.samples)
                seconds += len(piece.samples) / piece.sample_rate
    waited = f", first audio after {waits[0]:.2f} s" if script.streaming else ""
    typer.echo(f"{output}: {seconds:.2f} s made in {waits[-1]:.2f} s{waited}, seed {script.given.seed}", err=True)


def _awaited(pieces: Iterator["Speech"], check: Callable[[], None]) -> Iterator["Speech"]:
    """Another thread waits for each piece, so that this one can stop. Closing the model or the client frees it."""
    reader = ThreadPoolExecutor(1)
    try:
        while (piece := first_done([reader.submit(next, pieces, None)], check).pop().result()) is not None:
            yield piece
    finally:
        reader.shutdown(wait=False)


def _check_clip(clip: Clip, settings: Settings, server: str | None) -> None:
    """Refuse a bad clip before a model is downloaded. No model has said its rate yet, and the checks hold at any."""
    from f5serve.audio.reference import prepare_reference
    from f5serve.cli.endpoint import preview_info
    from f5serve.streaming.model_info import F5_TTS

    if not prepare_reference(clip, F5_TTS.sample_rate, needs_transcript=False)[0].transcript:
        preview_info(settings, server).pace(clip)


def _check_output(path: Path) -> None:
    from f5serve.audio.files import check_writable

    if path != STDOUT:
        check_writable(path)
    elif sys.stdout.isatty():
        raise InputError("-o - writes WAV to standard output, which is a terminal. Pipe it to a player")


@contextmanager
def _open_output(path: Path, rate: int) -> Iterator[Callable[["np.ndarray"], object]]:
    if path != STDOUT:
        from f5serve.audio.files import audio_writer

        with audio_writer(path, rate) as write:
            yield write
        return
    from f5serve.audio.encode import Encoder

    encoder = Encoder("wav", rate)

    def pipe(samples: "np.ndarray") -> None:
        rest = memoryview(encoder.write(samples))
        with explained("standard output"):
            while rest:  # under PYTHONUNBUFFERED, a disk that fills takes part of a write and raises nothing
                rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()

    yield pipe
