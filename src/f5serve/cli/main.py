"""The root command. A subcommand's module is imported only when it is run, so that `--help` answers at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from f5serve import __version__
from f5serve.core.allocator import keep_freed_memory
from f5serve.core.errors import F5ServeError
from f5serve.core.extras import needs_extra

COMMANDS = {
    "say": "Speak text in a voice, here or through a server.",
    "serve": "Run Triton and the gateway.",
    "build": "Build and check the engines, and write a model repository.",
    "check": "Compare the engines with the float32 reference.",
    "gateway": "Run the OpenAI speech API in front of Triton.",
    "voices": "Manage stored voices.",
    "prune": "Remove old chunks and engines from the disk.",
    "bench": "Measure speed and quality.",
    "doctor": "Report what this host can run, and how to close each gap.",
}


def load_command(name: str) -> Any:
    """The `app` of the module `cli.NAME`, as a command."""
    with needs_extra("server", f"f5serve {name}"):
        module = import_module(f"f5serve.cli.{name}")
    module.app.rich_markup_mode = None  # as for the root
    command = get_command(module.app)
    # Typer gives every app these two flags, which make no sense on a subcommand.
    command.params = [each for each in command.params if each.name not in ("install_completion", "show_completion")]
    _group_help(command)
    return command


def _group_help(command: Any) -> None:
    """Make `command`, or each command below it, list its flags under their `rich_help_panel`.

    Typer groups them only through rich, which is slow to import.
    """
    if hasattr(command, "commands"):
        for below in command.commands.values():
            _group_help(below)
    else:
        command.format_options = partial(_write_sections, command)


def _write_sections(command: Any, context: Any, formatter: Any) -> None:
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in command.get_params(context):
        if record := parameter.get_help_record(context):
            title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
            sections.setdefault(title, []).append(record)
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except F5ServeError as error:
        from f5serve.core.logs import is_json

        if is_json():
            logging.getLogger(__name__).error("%s", error)
        else:
            typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from error


class _LazyGroup(TyperGroup):
    """Lists the commands by their summaries, and swaps in the real one when it is named."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.add_command(load_command(args[0]), args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _errors_as_messages():
            return super().invoke(ctx)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"f5serve {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would take longer than all the rest of `--help`
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """F5-TTS voice cloning, in this process or served on NVIDIA Triton Inference Server."""


def main(command: typer.Typer = app, prog_name: str = "f5serve", **context_settings: Any) -> None:
    """Run `command` as this process's program, with our log on standard error."""
    keep_freed_memory()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("f5serve").setLevel(logging.INFO)
    with _errors_as_messages():
        command(prog_name=prog_name, **context_settings)
