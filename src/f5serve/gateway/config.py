"""What the operator of one gateway chooses."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.fields import check_range
from f5serve.gateway.keys import Keys

DEFAULT_MODEL = "f5-tts"


def default_voices_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "f5serve" / "voices"


@dataclass(frozen=True)
class Config:
    """Checked when built."""

    triton: str = "localhost:8001"  # the default model's gRPC addresses, with commas between them
    routes: dict[str, str] = field(default_factory=dict)  # the addresses of other models, by name
    voices_dir: Path = field(default_factory=default_voices_dir)
    keys: Keys = field(default_factory=Keys)
    metrics_key: str | None = field(default=None, repr=False)  # a secret that may read all of /metrics
    origins: tuple[str, ...] = ()  # of other sites whose pages may call
    max_connections: int = 4_096
    max_buffered_mb: int = 1_024
    max_concurrent: int = 32  # for each key
    max_voices: int = 100  # likewise
    max_upload_mb: int = 25
    asr_model: str = "openai/whisper-small"
    grace: float = 60.0  # seconds for accepted requests to finish, once told to stop

    def __post_init__(self) -> None:
        check_range("max_connections", self.max_connections, (1, 1_000_000), whole=True)
        check_range("max_buffered_mb", self.max_buffered_mb, (1, 1_000_000), whole=True)
        check_range("max_concurrent", self.max_concurrent, (1, 1_000_000), whole=True)
        check_range("max_voices", self.max_voices, (0, 1_000_000), whole=True)
        check_range("max_upload_mb", self.max_upload_mb, (1, 1_000), whole=True)
        check_range("grace", self.grace, (0, 86_400))


def parse_routes(entries: Iterable[str]) -> dict[str, str]:
    routes: dict[str, str] = {}
    for entry in entries:
        name, _, addresses = (part.strip() for part in entry.partition("="))
        if not (name and addresses):
            raise InputError(f"A route is NAME=HOST:PORT[,HOST:PORT], not {entry!r}")
        if name in routes or name == DEFAULT_MODEL:
            raise InputError(f"The model name {name!r} is used twice; the default model is {DEFAULT_MODEL!r}")
        routes[name] = addresses
    return routes


def parse_origins(entries: Iterable[str]) -> tuple[str, ...]:
    """As browsers write them, since they are compared letter by letter. An entry may list several."""
    origins = []
    for entry in ",".join(entries).replace(",", " ").split():
        origin = entry.lower().removesuffix("/")
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?", origin):
            raise InputError(f"An origin is SCHEME://HOST[:PORT] in ASCII with no path, or * for all, not {entry!r}")
        origins.append(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin))
    return tuple(origins)
