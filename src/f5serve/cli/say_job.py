"""The batch side of `f5serve say`: show progress and report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from f5serve.cli.endpoint import open_endpoint, preview_info
from f5serve.cli.script import print_chunks
from f5serve.cli.stopping import stoppable
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings, cache_dir
from f5serve.jobs.job import Job, Progress
from f5serve.jobs.planning import JobPlanner
from f5serve.jobs.recording import Recording
from f5serve.jobs.store import ChunkStore
from f5serve.streaming.speakers import FindVoice

_LOG_SECONDS = 10.0  # between lines of progress, where there is no terminal to redraw


def say_job(
    recordings: Sequence[Recording],
    output: Path,
    options: Options,
    settings: Settings,
    server: str | None,
    chunk_store: Path | None,
    lexicon: Mapping[str, str],
    find_voice: FindVoice,
    *,
    timestamps: bool,
) -> None:
    store = ChunkStore(chunk_store or cache_dir() / "chunks")
    with open_endpoint(settings, server) as model:
        job = Job(
            model.synthesize,
            model.describe(),
            model.replicas,
            options,
            store,
            lexicon=lexicon,
            find_voice=find_voice,
            timestamps=timestamps,
        )
        with stoppable() as check, _resumable(store), _progress() as progress:
            began = time.monotonic()
            summary = job.run(recordings, progress, check)
    for path, reason in summary.failures.items():
        typer.echo(f"Error: {path} was not written: {reason}", err=True)
    if written := len(recordings) - len(summary.failures):
        files = f"{written} of {len(recordings)} files, " if len(recordings) > 1 else ""
        typer.echo(
            f"{output}: {files}{_clock(summary.seconds)} of speech in {_clock(time.monotonic() - began)}", err=True
        )
    typer.echo(f"Chunks: {summary.made} made, {summary.reused} reused, kept in {store.folder}", err=True)
    if summary.failures:
        raise typer.Exit(1)


def print_job(
    recordings: Sequence[Recording],
    options: Options,
    settings: Settings,
    server: str | None,
    lexicon: Mapping[str, str],
    find_voice: FindVoice,
) -> None:
    """A dry run. As in the job itself, a recording that cannot be made is reported, and the others go on."""
    planner, has_failed = JobPlanner(preview_info(settings, server), options, lexicon, find_voice), False
    for recording in recordings:
        try:
            print_chunks(planner.chunks(recording))
        except InputError as error:
            has_failed = True
            typer.echo(f"Error: {recording.output} would not be written: {error}", err=True)
    if has_failed:
        raise typer.Exit(1)


@contextmanager
def _resumable(store: ChunkStore) -> Iterator[None]:
    try:
        yield
    except (SystemExit, F5ServeError):
        typer.echo(f"Stopped. Finished chunks are kept in {store.folder}: run the same command to go on", err=True)
        raise


@contextmanager
def _progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _log_progress()
        return
    columns = (BarColumn(), MofNCompleteColumn(), "chunks", TimeElapsedColumn(), TimeRemainingColumn())
    with Bar(*columns, console=console) as bar:
        task = bar.add_task("", total=None)
        yield lambda finished, total: bar.update(task, completed=finished, total=total)


def _log_progress() -> Progress:
    due = 0.0

    def log(finished: int, total: int) -> None:
        nonlocal due
        if finished == total or time.monotonic() >= due:
            due = time.monotonic() + _LOG_SECONDS
            typer.echo(f"{finished}/{total} chunks", err=True)

    return log


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
