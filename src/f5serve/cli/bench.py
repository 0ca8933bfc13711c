"""`f5serve bench`: measure a server's speed and quality, and compare the reports."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from f5serve.bench.settings import Loop, Scoring, Source, Sweep, Target, Tolerances, parse_loads
from f5serve.cli import flags
from f5serve.cli.bench_flags import HELP
from f5serve.cli.flags import Command, flag
from f5serve.cli.main import load_command, main
from f5serve.core.errors import InputError
from f5serve.core.options import Options

if TYPE_CHECKING:
    from f5serve.bench.report import Report

INTERRUPTED = 130
_FOLDER = Path("bench-results")

LogDir = Annotated[Path, flag("log_dir", "The folder for reports and audio.")]
Seconds = Annotated[float, flag("seconds", "How long each load is held.")]
TargetMs = Annotated[float, flag("target_ms", "The limit on the 95th percentile of latency, or of first audio.")]
TimeLimit = Annotated[
    float | None, flag("time_limit", "Stop after this many seconds, and report the loads finished by then.")
]


class _Group(TyperGroup):
    """Takes flags with no subcommand for `run`, and imports `engine` only when it is named."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.add_command(TyperCommand("engine", help="Time the engines in this process, with no server."))

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        bare = args and args[0].startswith("-") and args[0] not in ctx.help_option_names
        return super().parse_args(ctx, ["run", *args] if bare else args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] == "engine":
            self.add_command(load_command("bench_engine"), "engine")
        return super().resolve_command(ctx, args)


app = typer.Typer(cls=_Group, help="Measure speed and quality.", no_args_is_help=True, rich_markup_mode=None)


def _with(target: str, record: type) -> Callable[[Command], Command]:
    return partial(flags.spread, target=target, record=record, panel=record.__name__, helps=HELP)


def _with_requests(command: Command) -> Command:
    return _with("options", Options)(_with("source", Source)(_with("target", Target)(command)))


@app.command()
@_with("scoring", Scoring)
@_with("loop", Loop)
@_with_requests
def run(
    target: Target, source: Source, options: Options, loop: Loop, scoring: Scoring, log_dir: LogDir = _FOLDER
) -> None:
    """Send one request or a test set, and report speed and quality."""
    from f5serve.bench.quality import Scorer
    from f5serve.bench.run import run_test_set
    from f5serve.bench.session import Session

    with closing(Session("run", target, source, options)) as session:
        scorer = Scorer(scoring) if scoring.wanted else None
        run_test_set(session, log_dir, loop)
    report = session.report
    if scorer and not report.interrupted:
        report.save(report.path(log_dir))  # the times survive a scoring that fails or is stopped
        scorer.score(report, log_dir)
    _publish(report, report.path(log_dir))
    if report.levels[0].failures:
        raise typer.Exit(1)


@app.command()
@_with_requests
def sweep(
    target: Target,
    source: Source,
    options: Options,
    rates: Annotated[str | None, flag("rates", "Requests a second, such as 5,10,20. Searched for if left out.")] = None,
    seconds: Seconds = 20,
    target_ms: TargetMs = 1000,
    time_limit: TimeLimit = None,
    log_dir: LogDir = _FOLDER,
) -> None:
    """Find the highest rate of Poisson arrivals that meets a target."""
    from f5serve.bench.report import check_writable
    from f5serve.bench.session import Session
    from f5serve.bench.sweeps import sweep_rates

    levels = Sweep(parse_loads("--rates", rates, whole=False), seconds, target_ms, time_limit)
    with closing(Session("sweep", target, source, options, otherwise="standard")) as session:
        check_writable(log_dir)
        sweep_rates(session, levels)
    _publish(session.report, session.report.path(log_dir))


@app.command()
@_with_requests
def streams(
    target: Target,
    source: Source,
    options: Options,
    counts: Annotated[str | None, flag("counts", "Listeners, such as 50,100. Searched for if left out.")] = None,
    seconds: Seconds = 20,
    target_ms: TargetMs = 300,
    time_limit: TimeLimit = None,
    log_dir: LogDir = _FOLDER,
) -> None:
    """Find the most real-time streams that play without a gap."""
    from f5serve.bench.report import check_writable
    from f5serve.bench.session import Session
    from f5serve.bench.sweeps import sweep_streams

    levels = Sweep(parse_loads("--counts", counts, whole=True), seconds, target_ms, time_limit)
    target = replace(target, streaming=True)
    with closing(Session("streams", target, source, options, otherwise="paragraphs")) as session:
        check_writable(log_dir)
        sweep_streams(session, levels)
    _publish(session.report, session.report.path(log_dir))


@app.command()
@_with("scoring", Scoring)
def score(
    scoring: Scoring, runs: Annotated[list[Path], typer.Argument(help="Reports of runs, or their folders.")]
) -> None:
    """Score the audio of earlier runs, on any host."""
    from f5serve.bench.quality import Scorer
    from f5serve.bench.report import find_report, load_report

    reports = {path: load_report(path) for path in map(find_report, runs)}
    for path, report in reports.items():
        if report.kind != "run":
            raise InputError(f"{path} is a sweep, which keeps no audio. Make some with f5serve bench run")
    scorer = Scorer(scoring if scoring.wanted else replace(scoring, compute_wer=True))
    for path, report in reports.items():
        scorer.score(report, path.parent)
        _publish(report, path)


@app.command()
@_with("tolerances", Tolerances)
def compare(
    tolerances: Tolerances,
    a: Annotated[Path, typer.Argument(help="The baseline's report, or its folder.")],
    b: Annotated[Path, typer.Argument(help="The candidate's.")],
) -> None:
    """Show two reports side by side, and exit with 1 if B is worse."""
    from f5serve.bench.compare import compare_reports
    from f5serve.bench.report import find_report, load_report

    comparison = compare_reports(load_report(find_report(a)), load_report(find_report(b)), tolerances)
    verdict = [f"Regression: {each}" for each in comparison.regressions] or ["No regression."]
    typer.echo("\n\n".join([*map(str, comparison.tables), "\n".join(verdict)]))
    if comparison.regressions:
        raise typer.Exit(1)


def client_grpc() -> None:
    """`run` as a program of its own, writing where upstream's client does."""
    program = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    program.command(context_settings={"help_option_names": ["-h", "--help"]})(run)
    main(program, "client_grpc.py", default_map={"log_dir": "tests/client_grpc"})


def _publish(report: "Report", path: Path) -> None:
    from f5serve.bench.publish import publish

    typer.echo(publish(report, path))
    if report.interrupted:
        raise typer.Exit(INTERRUPTED)
