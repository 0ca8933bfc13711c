"""Response headers that repeat what a client or the operator wrote."""

from collections.abc import Iterable
from itertools import islice
from urllib.parse import quote

EXPOSED = (
    "X-Request-Id",
    "X-Model",
    "X-Seed",
    "X-Sample-Rate",
    "X-Ignored-Fields",
    "X-Dropped-Characters",
    "X-Should-Retry",
    "Retry-After",
)

_MOST_NAMES, _LONGEST_NAME = 20, 64  # proxies refuse a response whose headers pass 4 kB


def escaped(name: str) -> str:
    return quote(name, safe="/:@+", errors="replace")


def ignored_fields(names: Iterable[str]) -> dict[str, str]:
    shown = [escaped(name[:_LONGEST_NAME])[:_LONGEST_NAME] for name in islice(filter(None, names), _MOST_NAMES + 1)]
    if len(shown) > _MOST_NAMES:
        shown[-1] = "..."
    return {"X-Ignored-Fields": ", ".join(shown)} if shown else {}


def dropped_characters(letters: Iterable[str]) -> dict[str, str]:
    shown = ", ".join(map(escaped, letters))
    return {"X-Dropped-Characters": shown} if shown else {}
