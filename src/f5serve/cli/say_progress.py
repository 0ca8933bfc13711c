"""Show a job's progress: as a bar in a terminal, and as a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import typer
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from f5serve.jobs.progress import Progress, Status

_LOG_SECONDS = 10.0  # between lines, within a chapter


@contextmanager
def shown_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _logged()
        return
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Bar(*columns, console=console) as bar:
        task = bar.add_task("Planning", total=None)
        yield lambda status: bar.update(task, completed=status.finished, total=status.total, description=_line(status))


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _logged() -> Progress:
    due, chapter = 0.0, 0

    def log(status: Status) -> None:
        nonlocal due, chapter
        if status.finished == status.total or status.chapter != chapter or time.monotonic() >= due:
            due, chapter = time.monotonic() + _LOG_SECONDS, status.chapter
            typer.echo(_line(status), err=True)

    return log


def _line(status: Status) -> str:
    parts = [f"{status.finished}/{status.total} chunks"]
    if status.seconds_left is not None and status.finished < status.total:
        parts.append(f"{clock(status.seconds_left)} left")
    if status.encoding:
        parts.append(f"encoding {status.encoding.name}")
    elif status.chapters > 1:
        parts.append(f"chapter {status.chapter}/{status.chapters}: {status.title:.40}")
    return ", ".join(parts)
