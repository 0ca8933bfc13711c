"""Flags, derived from the declarations of options and settings. A flag's variable is F5SERVE_ and its name."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

import typer

from f5serve.core.errors import InputError
from f5serve.core.fields import Declaration, declarations
from f5serve.core.options import DEPLOYMENT, Options
from f5serve.core.settings import Settings

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def flag(name: str, help: str, *aliases: str, **extras: Any) -> Any:
    """The option `--some-name`, which the variable F5SERVE_SOME_NAME also sets. Use it inside `Annotated`."""
    extras.setdefault("envvar", f"F5SERVE_{name.upper()}")
    return typer.Option(f"--{name.replace('_', '-')}", *aliases, help=help, **extras)


def flag_help(declaration: Declaration) -> str:
    """Its help, and the values that it takes."""
    if declaration.choices:
        return f"{declaration.help} One of {', '.join(declaration.choices)}."
    if declaration.within:
        low, high = (f"{end:,}".removesuffix(".0") for end in declaration.within)
        return f"{declaration.help} From {low} to {high}."
    return declaration.help


def declared_flag(declaration: Declaration, **extras: Any) -> Any:
    """The annotation of a parameter whose default is the declaration's. The value's dataclass checks it."""
    kind = declaration.type | None if declaration.default is None else declaration.type
    if DEPLOYMENT in declaration.tags:
        extras.setdefault("show_default", "the model's")
    return Annotated[kind, flag(declaration.name, extras.pop("help", None) or flag_help(declaration), **extras)]


def with_flags(target: str, record: type, panel: str | None = None, **helps: str) -> Decorator:
    """Replace a command's parameter `target` by a flag for each declared field of the dataclass `record`.

    Put it below `@app.command()`. `panel` is the flags' section of the help, and `helps` replace some fields' own.
    """
    declared = [replace(each, help=helps.get(name, each.help)) for name, each in declarations(record).items()]
    return _with(target, declared, lambda values: record(**values), panel)


def with_fields(target: str, record: type) -> Decorator:
    """Replace a command's parameter `target` by the fields of the dataclass `record`, which are annotated as flags."""

    def decorate(command: Command) -> Command:
        own, fields = dict(inspect.signature(command).parameters), inspect.signature(record).parameters
        del own[target]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            gathered = record(**{name: given.pop(name) for name in fields})
            command(**given, **{target: gathered})

        run.__signature__ = inspect.Signature([*own.values(), *fields.values()])  # type: ignore[attr-defined]
        return run

    return decorate


def _with(
    target: str, declared: Iterable[Declaration], build: Callable[[Mapping[str, Any]], object], panel: str | None
) -> Decorator:
    """A field whose flag the command already has, as `language` is in `Settings` and `Options`, shares that flag."""
    flagged = {each.name: each for each in declared}

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command, eval_str=True).parameters)
        del own[target]
        parameters = own | {
            name: inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=each.default,
                annotation=declared_flag(each, rich_help_panel=panel),
            )
            for name, each in flagged.items()
            if name not in own
        }

        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(**{name: given[name] for name in own}, **{target: build({name: given[name] for name in flagged})})

        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        return run

    return decorate


_REQUEST_DEFAULTS = [
    replace(each, help=f"For requests that leave it out. {each.help}")
    for each in declarations(Options, DEPLOYMENT).values()
]

with_options = with_flags("options", Options, "Speech")
with_settings = with_flags("settings", Settings, "Model")
with_deployment = _with("settings", [*declarations(Settings).values(), *_REQUEST_DEFAULTS], Settings.from_flat, "Model")


def refuse_flags(context: typer.Context, names: Iterable[str], why: str) -> None:
    """Their variables are let through, since other commands may share them."""
    for name in names:
        if is_typed(context, name):
            raise InputError(f"--{name.replace('_', '-')} has no effect {why}")


def is_typed(context: typer.Context, name: str) -> bool:
    return (source := context.get_parameter_source(name)) is not None and source.name == "COMMANDLINE"
