"""`f5serve bench`: measure a server's speed and quality, and compare the reports."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from f5serve.bench.settings import (
    GATEWAY_SWEEP,
    Gateway,
    Loop,
    Scoring,
    Source,
    StreamSweep,
    Sweep,
    Target,
    Tolerances,
    parse_loads,
)
from f5serve.cli.flags import Command, flag, refuse_flags, with_flags
from f5serve.cli.main import load_command, main
from f5serve.core.errors import InputError
from f5serve.core.options import Options

if TYPE_CHECKING:
    from f5serve.bench.report import Report

INTERRUPTED = 130
_FOLDER = Path("bench-results")
_SEED_HELP = "The seed of every request. If left out, 0 for a test set and random for a single request."

LogDir = Annotated[Path, flag("log_dir", "The folder for reports and audio.")]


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


def _with_requests(command: Command) -> Command:
    command = with_flags("target", Target, "Server")(command)
    command = with_flags("source", Source, "Workload")(command)
    return with_flags("options", Options, "Speech", seed=_SEED_HELP)(command)


@app.command()
@with_flags("scoring", Scoring, "Scoring")
@with_flags("loop", Loop, "Load")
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
@with_flags("levels", Sweep)
@_with_requests
def sweep(
    target: Target,
    source: Source,
    options: Options,
    levels: Sweep,
    rates: Annotated[str | None, flag("rates", "Requests a second, such as 5,10,20. Searched for if left out.")] = None,
    log_dir: LogDir = _FOLDER,
) -> None:
    """Find the highest rate of Poisson arrivals that meets a target."""
    from f5serve.bench.session import Session
    from f5serve.bench.sweeps import sweep_rates

    loads = parse_loads("--rates", rates, whole=False)
    with closing(Session("sweep", target, source, options, otherwise="standard")) as session:
        path = session.report.writable_path(log_dir)
        sweep_rates(session, levels, loads)
    _publish(session.report, path)


@app.command()
@with_flags("levels", StreamSweep)
@with_flags("gateway", Gateway, "Gateway")
@_with_requests
def streams(
    context: typer.Context,
    gateway: Gateway,
    target: Target,
    source: Source,
    options: Options,
    levels: StreamSweep,
    counts: Annotated[str | None, flag("counts", "Listeners, such as 50,100. Searched for if left out.")] = None,
    log_dir: LogDir = _FOLDER,
) -> None:
    """Find the most real-time listeners that a server holds, through the gateway with --url or else over gRPC."""
    from f5serve.bench.audience import Audience
    from f5serve.bench.session import Session
    from f5serve.bench.sweeps import sweep_listeners, sweep_streams

    loads, target = parse_loads("--counts", counts, whole=True), replace(target, streaming=True)
    if gateway.url:
        refuse_flags(context, ["server_addr", "server_port", "like_gateway"], "with --url")
        levels = replace(levels, **{name: value for name, value in GATEWAY_SWEEP.items() if _left_out(context, name)})
        with closing(Audience(gateway, target, source, options)) as audience:
            report, path = audience.report, audience.report.writable_path(log_dir)
            sweep_listeners(audience, levels, loads)
    else:
        refuse_flags(context, ["api_key", "voice", "format"], "without --url")
        with closing(Session("streams", target, source, options, otherwise="paragraphs")) as session:
            report, path = session.report, session.report.writable_path(log_dir)
            sweep_streams(session, levels, loads)
    _publish(report, path)


@app.command()
@with_flags("scoring", Scoring, "Scoring")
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
@with_flags("tolerances", Tolerances)
def compare(
    tolerances: Tolerances,
    a: Annotated[Path, typer.Argument(help="The baseline's report, or its folder.")],
    b: Annotated[Path, typer.Argument(help="The candidate's.")],
) -> None:
    """Show two reports side by side, and exit with 1 if B is worse."""
    from f5serve.bench.compare import compare_reports
    from f5serve.bench.report import find_report, load_report

    tables, regressions = compare_reports(load_report(find_report(a)), load_report(find_report(b)), tolerances)
    result = [f"Regression: {each}" for each in regressions] or ["No regression."]
    typer.echo("\n\n".join([*map(str, tables), "\n".join(result)]))
    if regressions:
        raise typer.Exit(1)


def client_grpc() -> None:
    """`run` as a program of its own, writing where upstream's client does."""
    program = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    program.command(context_settings={"help_option_names": ["-h", "--help"]})(run)
    main(program, "client_grpc.py", default_map={"log_dir": "tests/client_grpc"})


def _left_out(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is None or source.name == "DEFAULT"


def _publish(report: "Report", path: Path) -> None:
    from f5serve.bench.publish import publish

    typer.echo(publish(report, path))
    if report.interrupted:
        raise typer.Exit(INTERRUPTED)
