"""The side of `f5serve say` that speaks one request, into a file or a pipe, and keeps no chunks."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import typer

from f5serve.audio.encode import Encoder
from f5serve.audio.files import audio_writer, check_writable
from f5serve.audio.mastering import Mastering
from f5serve.audio.speech import Speech
from f5serve.cli.endpoint import open_endpoint
from f5serve.cli.say_flags import STDOUT
from f5serve.cli.say_setup import Setup
from f5serve.cli.script import Script, print_chunks
from f5serve.cli.stopping import stoppable
from f5serve.core.errors import SynthesisError
from f5serve.core.futures import first_done
from f5serve.core.writing import explained
from f5serve.jobs.recording import spare_clips


def say_text(setup: Setup) -> None:
    """A file is mastered once it is whole. A pipe cannot wait for that, so its request asks for the loudness."""
    flags, output = setup.flags, setup.output
    options = (setup.options if output == STDOUT else setup.options.without(["loudness"])).seeded()
    streaming = flags.stream or bool(flags.file)
    script = Script(setup.book.text, *setup.voices.main(), options, streaming, setup.lexicon, setup.voices.find)
    if flags.dry_run:
        print_chunks(script.plan(setup.preview())[0])
        return
    if output != STDOUT:
        spare_clips([output], setup.voices.files)
        check_writable(output)
    if not setup.server:
        setup.check_clip()
    with open_endpoint(setup.settings, setup.server) as model, stoppable() as check:
        began, waits, seconds = time.monotonic(), [], 0.0
        pieces = _awaited(model.speak(script), check)
        if (first := next(pieces, None)) is None:
            raise SynthesisError("The server's stream held no audio")
        with _open_output(output, first.sample_rate, setup.mastering, check) as write:  # only a reply states the rate
            for piece in chain([first], pieces):
                waits.append(time.monotonic() - began)
                write(piece.samples)
                seconds += len(piece.samples) / piece.sample_rate
    waited = f", first audio after {waits[0]:.2f} s" if script.streaming else ""
    typer.echo(f"{output}: {seconds:.2f} s made in {waits[-1]:.2f} s{waited}, seed {script.given.seed}", err=True)


def _awaited(pieces: Iterator[Speech], check: Callable[[], None]) -> Iterator[Speech]:
    """Another thread waits for each piece, so that this one can stop. Closing the model or the client frees it."""
    reader = ThreadPoolExecutor(1)
    try:
        while (piece := first_done([reader.submit(next, pieces, None)], check).pop().result()) is not None:
            yield piece
    finally:
        reader.shutdown(wait=False)


@contextmanager
def _open_output(
    path: Path, rate: int, mastering: Mastering, check: Callable[[], None]
) -> Iterator[Callable[[np.ndarray], object]]:
    if path != STDOUT:
        with audio_writer(path, rate, mastering, check=check) as write:
            yield write
        return
    encoder = Encoder("wav", rate, mastering.sample_rate)
    yield lambda samples: _pipe(encoder.write(samples))
    _pipe(encoder.write(np.zeros(0, np.float32), last=True))


def _pipe(data: bytes) -> None:
    rest = memoryview(data)
    with explained("standard output"):
        while rest:  # under PYTHONUNBUFFERED, a disk that fills takes part of a write and raises nothing
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
