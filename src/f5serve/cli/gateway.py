"""`f5serve gateway`: the OpenAI speech API in front of Tritons that run elsewhere."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from f5serve.cli.flags import Command, flag, with_fields, with_flags
from f5serve.core.extras import needs_extra
from f5serve.core.fields import declarations
from f5serve.core.logs import FORMATS, LEVELS, Logs
from f5serve.gateway.config import Config, parse_origins, parse_routes
from f5serve.gateway.keys import Keys

app = typer.Typer()

_PANEL = "Gateway"
_flag = functools.partial(flag, rich_help_panel=_PANEL)


@dataclass(frozen=True, kw_only=True, repr=False)
class GatewayFlags:
    """What `serve` and `gateway` share: the declared fields of `Config`, and the flags that must first be parsed."""

    declared: Config
    routes: Annotated[
        list[str] | None,
        _flag("route", "NAME=HOST:PORT[,HOST:PORT] of another model. Repeatable.", envvar="F5SERVE_ROUTES"),
    ] = None
    api_keys: Annotated[str | None, _flag("api_keys", "SECRET or NAME:SECRET, with commas between keys.")] = None
    api_keys_file: Annotated[Path | None, _flag("api_keys_file", "A file with one API key on each line.")] = None
    allow_origin: Annotated[
        list[str] | None,
        _flag("allow_origin", "A site whose pages may call, such as https://app.example.com. Repeatable."),
    ] = None
    log_level: Annotated[str, flag("log_level", f"One of {', '.join(LEVELS)}.")] = Logs.level
    log_format: Annotated[str, flag("log_format", f"{' or '.join(FORMATS)}.")] = Logs.format

    @property
    def grace(self) -> float:
        return self.declared.grace

    @property
    def logs(self) -> Logs:
        return Logs(self.log_level, self.log_format)

    def config(self, triton: str) -> Config:
        return replace(
            self.declared,
            triton=triton,
            routes=parse_routes(self.routes or []),
            keys=Keys.gather(self.api_keys, self.api_keys_file),
            origins=parse_origins(self.allow_origin or []),
        )

    def variables(self) -> dict[str, str]:
        """For a child gateway. Any user of the host can read a command line, and it would hold the keys."""
        values = vars(self) | {name: getattr(self.declared, name) for name in declarations(Config)}
        values["routes"] = [route.replace(" ", "") for route in self.routes or []]
        return {
            f"F5SERVE_{name.upper()}": " ".join(value) if isinstance(value, list) else str(value)
            for name, value in values.items()
            if value is not None and name != "declared"
        }


def with_gateway(command: Command) -> Command:
    """Replace the command's parameter `gateway_flags` by the flags that it holds. Put it below `@app.command()`."""
    return with_flags("declared", Config, _PANEL)(with_fields("gateway_flags", GatewayFlags)(command))


@app.command()
@with_gateway
def gateway(
    gateway_flags: GatewayFlags,
    triton: Annotated[str, flag("triton", "Triton's gRPC address, or several with commas between.")] = Config.triton,
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, flag("port", "The port to listen on.", envvar="F5SERVE_GATEWAY_PORT")] = 8080,
) -> None:
    """Run the OpenAI speech API, the voice store and the web page in front of Triton."""
    gateway_flags.logs.install()
    config = gateway_flags.config(triton)
    with needs_extra("gateway", "The gateway"):
        from f5serve.gateway.run import run

    run(config, host, port)
