"""Help in plain text, with flags in sections. Typer groups them only through rich, which is slow to import."""

from functools import partial
from typing import Any


def group_help(command: Any) -> None:
    """Make `command`, or each command below it, list its flags under their `rich_help_panel`."""
    if hasattr(command, "commands"):
        for below in command.commands.values():
            group_help(below)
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
