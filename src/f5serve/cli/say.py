"""`f5serve say`: speak a text into a file, in this process or through a server."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from f5serve.cli.flags import flag, refuse_flags, with_options, with_settings
from f5serve.cli.stopping import stoppable
from f5serve.core.clip import Clip, choose_clip, read_clip
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.futures import first_done
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.core.writing import explained
from f5serve.text.files import read_text
from f5serve.text.screening import screen

if TYPE_CHECKING:  # `--help` would spend a tenth of a second on it
    import numpy as np

STDOUT = Path("-")

Speak = Callable[[str, Options, bool], Iterator["np.ndarray"]]  # from text, options and whether to stream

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
    reference_audio: Annotated[
        Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
    ] = None,
    reference_text: Annotated[str | None, flag("reference_text", "The words that the clip says.")] = None,
    server: Annotated[
        str | None, flag("server", "Speak through the Triton whose gRPC port is at HOST:PORT, and load no model.")
    ] = None,
    stream: Annotated[bool, flag("stream", "Write audio as it is made, beginning with a short chunk.")] = False,
    file: Annotated[Path | None, _job_flag("file", "Read a text file of any length, as a job that can resume.")] = None,
    manifest: Annotated[
        Path | None, _job_flag("manifest", "Make a file for each line of utt|prompt_text|prompt_wav|gt_text.")
    ] = None,
    format: Annotated[str | None, _job_flag("format", "Of a manifest's files: wav, flac, mp3, ogg or opus.")] = None,
    subtitles: Annotated[
        str | None, _job_flag("subtitles", "srt or vtt for a file beside the audio, or that file's name.")
    ] = None,
    chunk_store: Annotated[
        Path | None, _job_flag("chunk_store", "The folder of finished chunks. By default it is in f5serve's cache.")
    ] = None,
) -> None:
    """Speak text in a voice, here or through a server."""
    if sum(source is not None for source in (text, file, manifest)) != 1:
        raise InputError("Give one thing to say: TEXT, --file or --manifest")
    if server:
        model_flags = {each.name for each in fields(Settings)} - {each.name for each in fields(Options)}
        refuse_flags(context, sorted(model_flags), "with --server. Give it to `f5serve serve`")
    if manifest:
        refuse_flags(
            context, ["reference_audio", "reference_text"], "with --manifest, whose lines name their own voices"
        )
    else:
        refuse_flags(context, ["format"], "without --manifest. The output's suffix names its format")
    text = read_text(file) if file else text or ""
    screen(text)  # before a model is loaded
    output = output or Path("speech" if manifest else "speech.wav")
    reference = choose_clip(reference_audio, reference_text)
    if stream or output == STDOUT or not (file or manifest or subtitles):
        refuse_flags(context, ["manifest", "subtitles"], "with --stream or -o -")
        refuse_flags(context, ["chunk_store"], "outside a batch job")
        _say(text, output, read_clip(*reference), options.seeded(), settings, server, stream or bool(file))
        return
    from f5serve.cli.say_job import say_job
    from f5serve.jobs.sources import manifest_job, text_job

    if manifest:
        recordings = manifest_job(manifest, output, format or "wav", subtitles)
    else:
        recordings = text_job(text, *reference, output, subtitles)
    say_job(recordings, output, options, settings, server, chunk_store)


def _say(
    text: str,
    output: Path,
    clip: Clip,
    options: Options,
    settings: Settings,
    server: str | None,
    stream: bool,
) -> None:
    _check_output(output)
    with (
        _remote(server, clip) if server else _local(settings, clip) as speak,
        stoppable() as check,
        _open_output(output) as write,
    ):
        began, waits, count = time.monotonic(), [], 0
        for piece in _awaited(speak(text, options, stream), check):
            waits.append(time.monotonic() - began)
            write(piece)
            count += len(piece)
    first = f", first audio after {waits[0]:.2f} s" if stream else ""
    typer.echo(f"{output}: {count / SAMPLE_RATE:.2f} s made in {waits[-1]:.2f} s{first}, seed {options.seed}", err=True)


def _awaited(pieces: Iterator["np.ndarray"], check: Callable[[], None]) -> Iterator["np.ndarray"]:
    """Another thread waits for each piece, so that this one can stop. Closing the model or the client frees it."""
    reader = ThreadPoolExecutor(1)
    try:
        while (piece := first_done([reader.submit(next, pieces, None)], check).pop().result()) is not None:
            yield piece
    finally:
        reader.shutdown(wait=False)


def _check_output(path: Path) -> None:
    from f5serve.audio.files import check_writable

    if path != STDOUT:
        check_writable(path)
    elif sys.stdout.isatty():
        raise InputError("-o - writes WAV to standard output, which is a terminal. Pipe it to a player")


@contextmanager
def _open_output(path: Path) -> Iterator[Callable[["np.ndarray"], object]]:
    if path != STDOUT:
        from f5serve.audio.files import audio_writer

        with audio_writer(path) as write:
            yield write
        return
    from f5serve.audio.encode import Encoder

    encoder = Encoder("wav")

    def pipe(samples: "np.ndarray") -> None:
        rest = memoryview(encoder.write(samples))
        with explained("standard output"):
            while rest:  # under PYTHONUNBUFFERED, a disk that fills takes part of a write and raises nothing
                rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()

    yield pipe


@contextmanager
def _local(settings: Settings, clip: Clip) -> Iterator[Speak]:
    from f5serve.audio.reference import prepare_reference

    prepare_reference(clip.samples, clip.rate, clip.transcript)  # refuses a bad clip before a model is downloaded
    with needs_extra("server", "Speaking without --server"):
        from f5serve.runtime.pipeline import Pipeline

    with closing(Pipeline.load(settings)) as pipeline:
        voice = pipeline.voice(clip.samples, clip.rate, clip.transcript)
        yield lambda text, options, stream: iter(pipeline.narrate(text, voice, options, streaming=stream))


@contextmanager
def _remote(address: str, clip: Clip) -> Iterator[Speak]:
    from f5serve.client.grpc import GrpcClient

    def speak(text: str, options: Options, stream: bool) -> Iterator["np.ndarray"]:
        if stream:
            yield from client.stream(text, clip, options)
        else:
            yield client.speak(text, clip, options).result().samples

    with closing(GrpcClient(address)) as client:
        yield speak
