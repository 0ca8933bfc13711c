"""`f5serve say`: speak a text into a file, in this process or through a server."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from f5serve import demo
from f5serve.cli.flags import flag, with_options, with_settings
from f5serve.client.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.core.settings import Settings

STDOUT = Path("-")

Speak = Callable[[str, Options, bool], Iterator[np.ndarray]]  # from text, options and whether to stream

app = typer.Typer()


@app.command()
@with_options
@with_settings
def say(
    context: typer.Context,
    settings: Settings,
    options: Options,
    text: Annotated[str, typer.Argument(help="What to say.")],
    output: Annotated[
        Path, flag("output", "A .wav, .flac, .mp3, .ogg or .opus file, or - for WAV on standard output.", "-o")
    ] = Path("speech.wav"),
    reference_audio: Annotated[
        Path | None, flag("reference_audio", "A clip of the voice. A bundled one is used if left out.")
    ] = None,
    reference_text: Annotated[str | None, flag("reference_text", "The words that the clip says.")] = None,
    server: Annotated[
        str | None, flag("server", "Speak through the Triton whose gRPC port is at HOST:PORT, and load no model.")
    ] = None,
    stream: Annotated[bool, flag("stream", "Write audio as it is made, beginning with a short chunk.")] = False,
) -> None:
    """Speak text in a voice, here or through a server."""
    if server:
        _refuse_model_flags(context)
    clip, options = _read_clip(reference_audio, reference_text), options.seeded()
    with _open_output(output) as write, _remote(server, clip) if server else _local(settings, clip) as speak:
        began, waits, count = time.monotonic(), [], 0
        for piece in speak(text, options, stream):
            waits.append(time.monotonic() - began)
            write(piece)
            count += len(piece)
    first = f", first audio after {waits[0]:.2f} s" if stream else ""
    typer.echo(f"{output}: {count / SAMPLE_RATE:.2f} s made in {waits[-1]:.2f} s{first}, seed {options.seed}", err=True)


def _refuse_model_flags(context: typer.Context) -> None:
    for name in sorted({each.name for each in fields(Settings)} - {each.name for each in fields(Options)}):
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise InputError(f"--{name.replace('_', '-')} has no effect with --server. Give it to `f5serve serve`")


def _read_clip(audio: Path | None, transcript: str | None) -> Clip:
    from f5serve.audio.decode import decode

    if audio is None and transcript is None:
        audio, transcript = demo.clip()
    if audio is None or transcript is None:
        raise InputError("--reference-audio and --reference-text go together: a clip, and the words that it says")
    return Clip(*decode(audio), transcript)


@contextmanager
def _open_output(path: Path) -> Iterator[Callable[[np.ndarray], object]]:
    if path != STDOUT:
        from f5serve.audio.files import audio_writer

        with audio_writer(path) as write:
            yield write
        return
    from f5serve.audio.encode import Encoder

    if sys.stdout.isatty():
        raise InputError("-o - writes WAV to standard output, which is a terminal. Pipe it to a player")
    encoder = Encoder("wav")

    def pipe(samples: np.ndarray) -> None:
        sys.stdout.buffer.write(encoder.write(samples))
        sys.stdout.buffer.flush()

    yield pipe


@contextmanager
def _local(settings: Settings, clip: Clip) -> Iterator[Speak]:
    from f5serve.audio.reference import prepare_reference

    prepare_reference(clip.samples, clip.rate, clip.transcript)  # refuses a bad clip before a model is downloaded
    with needs_extra("server", "Speaking without --server"):
        from f5serve.synthesis.pipeline import Pipeline

    with closing(Pipeline.load(settings)) as pipeline:
        voice = pipeline.voice(clip.samples, clip.rate, clip.transcript)
        yield lambda text, options, stream: iter(pipeline.narrate(text, voice, options, streaming=stream))


@contextmanager
def _remote(address: str, clip: Clip) -> Iterator[Speak]:
    from f5serve.client.grpc import GrpcClient

    def speak(text: str, options: Options, stream: bool) -> Iterator[np.ndarray]:
        if stream:
            yield from client.stream(text, clip, options)
        else:
            yield client.speak(text, clip, options).result().samples

    with closing(GrpcClient(address)) as client:
        yield speak
