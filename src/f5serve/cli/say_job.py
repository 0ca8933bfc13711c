"""The batch side of `f5serve say`: run a job and report on it, or print what it would speak."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from f5serve.books.epub.archive import is_epub
from f5serve.cli.endpoint import open_endpoint
from f5serve.cli.say_progress import clock, shown_progress
from f5serve.cli.say_setup import Setup
from f5serve.cli.script import print_chunks
from f5serve.cli.stopping import stoppable
from f5serve.core.chunk import Chunk
from f5serve.core.errors import F5ServeError, InputError
from f5serve.core.writing import check_replaceable
from f5serve.jobs.job import Job, Summary
from f5serve.jobs.planning import JobPlanner, numbered
from f5serve.jobs.progress import Progress, Status
from f5serve.jobs.recording import Recording, manifest_job, spare_clips, text_job
from f5serve.jobs.report import report_lines
from f5serve.jobs.store import ChunkStore, default_store
from f5serve.jobs.verify import Verifier


def say_job(setup: Setup) -> None:
    flags, recordings, retakes = setup.flags, _recordings(setup), setup.flags.retake or []
    verifier = Verifier(flags.asr_model) if flags.verify else None
    store = ChunkStore(flags.chunk_store or default_store())
    for path in filter(None, recordings[0].tracks[0]):
        check_replaceable(path)
    with open_endpoint(setup.settings, setup.server) as model:
        job = Job(
            model.synthesize,
            model.describe(),
            model.replicas,
            setup.options,
            store,
            lexicon=setup.lexicon,
            find_voice=setup.voices.find,
            timestamps=flags.timestamps,
            mastering=setup.mastering,
            verifier=verifier,
            retakes=retakes,
        )
        with stoppable() as check, _resumable(store, retakes) as progress:
            began = time.monotonic()
            summary = job.run(recordings, progress, check)
    _report(summary, setup.output, store, time.monotonic() - began)
    if strays := recordings[0].strays():
        more = f" and {len(strays) - 1} more like it" if strays[1:] else ""
        typer.echo(f"Left in the folder, but no chapter of this book: {strays[0].name!r}{more}", err=True)
    if verifier and summary.files:
        typer.echo("\n".join(report_lines(summary.doubtful)), err=True)
    if summary.failures:
        raise typer.Exit(1)


def print_job(setup: Setup) -> None:
    """A dry run. As in the job itself, a recording that cannot be made is reported, and the others go on."""
    recordings, cues, has_failed = _recordings(setup), 0, False
    planner = JobPlanner(setup.preview(), setup.options, setup.lexicon, setup.voices.find)
    for recording in recordings:
        try:
            planner.check(recording)
            if setup.flags.list_cues:
                cues = _print_cues(recording, planner.chunks(recording), cues)
            else:
                print_chunks(planner.chunks(recording))
        except InputError as error:
            has_failed = True
            typer.echo(f"Error: {recording.output} would not be written: {error}", err=True)
    if has_failed:
        raise typer.Exit(1)


def _recordings(setup: Setup) -> list[Recording]:
    flags, output = setup.flags, setup.output
    if flags.manifest and flags.format:
        asked = flags.format, flags.subtitles, flags.encoding, setup.needs_transcript
        recordings = manifest_job(flags.manifest, output, *asked)
    else:
        is_audiobook = bool(flags.file and (flags.title or flags.author or flags.cover or is_epub(flags.file)))
        recordings = text_job(
            setup.book,
            *setup.voices.reference,
            output,
            flags.subtitles,
            setup.voices.name,
            format=flags.format,
            is_audiobook=is_audiobook,
        )
        spare_clips((track.output for track in recordings[0].tracks), setup.voices.files)
        setup.check_clip()
    return recordings


def _print_cues(recording: Recording, chunks: Iterable[Chunk], before: int) -> int:
    """The result is the last one's number."""
    cue, chapter = before, None
    for cue, chunk in numbered(chunks, before):
        if chunk.chapter != chapter:
            chapter = chunk.chapter
            typer.echo(f"# {recording.track_of(chapter).output}: {recording.book.chapter_title(chapter)}".rstrip(": "))
        if chunk.written:
            typer.echo(f"{cue}\t{chunk.written}")
    return cue


def _report(summary: Summary, output: Path, store: ChunkStore, took: float) -> None:
    for path, reason in summary.failures.items():
        typer.echo(f"Error: {path} was not written: {reason}", err=True)
    if summary.files:
        wanted = summary.files + len(summary.failures)
        files = f"{summary.files} of {wanted} files, " if wanted > 1 else ""
        typer.echo(f"{output}: {files}{clock(summary.seconds)} of speech in {clock(took)}", err=True)
    redone = f"{summary.redone} with another take, " if summary.redone else ""
    typer.echo(f"Chunks: {summary.made} made, {summary.reused} reused, {redone}kept in {store.folder}", err=True)


@contextmanager
def _resumable(store: ChunkStore, retakes: Collection[int]) -> Iterator[Progress]:
    """Show progress. A job that stops after it has begun says how to go on."""
    has_begun = False

    def progress(status: Status) -> None:
        nonlocal has_begun
        has_begun = True
        show(status)

    try:
        with shown_progress() as show:
            yield progress
    except (SystemExit, F5ServeError):
        again = ". Each run with --retake makes another take" if retakes else ""
        if has_begun:
            typer.echo(
                f"Stopped. Finished chunks are kept in {store.folder}: run the same command to go on{again}", err=True
            )
        raise
