"""What the operator of one gateway chooses."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from f5serve.asr import DEFAULT_WHISPER
from f5serve.core.errors import InputError
from f5serve.core.fields import check_fields, declared
from f5serve.gateway.keys import Keys
from f5serve.gateway.voices.voice import MAX_TYPED_CHARACTERS

DEFAULT_MODEL = "f5-tts"
_MANY = 1_000_000


@dataclass(frozen=True, repr=False)  # it holds a secret
class Config:
    """Checked when built. Each declared field is a flag of `serve` and `gateway`."""

    triton: str = "localhost:8001"  # the default model's gRPC addresses, with commas between them
    routes: dict[str, str] = field(default_factory=dict)  # the addresses of other models, by name
    keys: Keys = field(default_factory=Keys)
    origins: tuple[str, ...] = ()  # of other sites whose pages may call
    metrics_key: str | None = declared(None, "A secret that may read every key's usage in /metrics.")
    voices_dir: Path | None = declared(None, "The voice store, in place of ~/.local/share/f5serve/voices.")
    asr_model: str = declared(DEFAULT_WHISPER, "The Whisper model for missing transcripts: a hub name or a folder.")
    max_connections: int = declared(4_096, "Connections that the gateway keeps open.", within=(1, _MANY))
    max_buffered_mb: int = declared(
        1_024, "Memory for large uploads and replies that are not streamed.", within=(1, _MANY)
    )
    max_concurrent: int = declared(32, "Requests that one key may have open in this gateway.", within=(1, _MANY))
    max_voices: int = declared(100, "Voices that one key may store.", within=(0, _MANY))
    max_upload_mb: int = declared(25, "The largest request body.", within=(1, 1_000))
    grace: float = declared(60.0, "Seconds for accepted requests to finish after SIGTERM.", within=(0, 86_400))

    def __post_init__(self) -> None:
        check_fields(self)


def check_model_name(name: str) -> str:
    """A name that a route can have, and a request can give."""
    name = name.strip()
    if len(name) > MAX_TYPED_CHARACTERS:
        raise InputError(f"A model's name may have {MAX_TYPED_CHARACTERS:,} characters, not {len(name):,}")
    if "=" in name:
        raise InputError(f"Give a model's name alone, with no = or address after it, not {name!r:.120}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"A model's name must be valid Unicode with no control characters, not {name!r:.120}")
    return name


def parse_routes(entries: Iterable[str]) -> dict[str, str]:
    routes: dict[str, str] = {}
    for entry in entries:
        name, _, addresses = (part.strip() for part in entry.partition("="))
        if not (name and addresses):
            raise InputError(f"A route is NAME=HOST:PORT[,HOST:PORT], not {entry!r}")
        if name in routes or name == DEFAULT_MODEL:
            raise InputError(f"The model name {name!r} is used twice; the default model is {DEFAULT_MODEL!r}")
        routes[check_model_name(name)] = addresses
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
