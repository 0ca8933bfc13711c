"""A book of ten times the chapters takes about ten times as long, and hardly more memory.

    python -m benchmarks.book [--chapters 3] [--output book.m4b]

Each size runs in a process of its own: the EPUB is read, and a job writes its audio and subtitles into an empty
store. A tone of the planned length stands in for the model, whose time for a chunk does not depend on the book.
It exits with status 1 if the time grows more than 12 times, or peak memory by more than 1 MB an hour of audio.
"""

import json
import resource
import time
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from f5serve import demo
from f5serve.audio.mastering import Mastering
from f5serve.books.reading import read_book
from f5serve.cli.main import main
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.jobs.job import Job
from f5serve.jobs.recording import text_job
from f5serve.jobs.store import ChunkStore
from tests.support.epubs import epub_files, write_epub
from tests.support.tone_triton import tone

MAX_TIME_RATIO = 12
MAX_MB_AN_HOUR = 1
SENTENCES = 100  # in a chapter, which then lasts about ten minutes
DESCRIPTION = {"fingerprint": "tone", "precision": "fp32", "device": "cpu", "language": "en"}


def speak(clip: Clip, chunk: Chunk) -> Future[np.ndarray]:
    return resolved(tone(chunk.seconds))


def write_book(path: Path, chapters: int) -> Path:
    line = "<p>On day {} of voyage {}, nobody on the deck had much to say.</p>"
    pages = {
        f"{number}.xhtml": f"<h1>Chapter {number}</h1>" + "".join(line.format(day, number) for day in range(SENTENCES))
        for number in range(1, chapters + 1)
    }
    return write_epub(path, epub_files(pages, [(name, name) for name in pages]))


def measure(chapters: int, output: str, format: str | None, loudness: float | None) -> dict[str, float]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        path, began = write_book(folder / "book.epub", chapters), time.process_time()
        job = Job(speak, DESCRIPTION, 1, Options(), ChunkStore(folder / "store"), mastering=Mastering(loudness))
        recordings = text_job(read_book(path), *demo.clip(), folder / output, "srt", format=format, is_audiobook=True)
        summary = job.run(recordings, lambda status: None, lambda: None)
    assert not summary.failures, summary.failures
    return {
        "chunks": summary.made,
        "hours": round(summary.seconds / 3600, 2),
        "cpu_seconds": round(time.process_time() - began, 1),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, 1),
    }


def book(chapters: int = 3, output: str = "book.m4b", format: str | None = None, loudness: float | None = None) -> None:
    """With --format, the output is a folder."""
    sizes = []
    for count in (chapters, 10 * chapters):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            sizes.append(process.submit(measure, count, output, format, loudness).result())
        typer.echo(json.dumps({"chapters": count} | sizes[-1]))
    short, long = sizes
    ratio = long["cpu_seconds"] / short["cpu_seconds"]
    growth = (long["peak_mb"] - short["peak_mb"]) / (long["hours"] - short["hours"])
    passed = ratio <= MAX_TIME_RATIO and growth <= MAX_MB_AN_HOUR
    typer.echo(json.dumps({"time_ratio": round(ratio, 1), "mb_an_hour": round(growth, 2), "passed": passed}))
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, help=__doc__)
    app.command()(book)
    main(app, "python -m benchmarks.book")
