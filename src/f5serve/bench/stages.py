"""Time per stage, from the server's Prometheus metrics. They count every client's work, not ours alone."""

import logging
import re
import time
from http.client import HTTPException

from f5serve.client.http import direct

log = logging.getLogger(__name__)

Totals = dict[tuple[str, str], float]  # by stage, and "sum" or "count"

_FLUSH_SECONDS = 0.35  # the models publish their metrics four times a second
_SAMPLE = re.compile(r'^f5serve_stage_seconds_(sum|count)\{[^}]*\bstage="(\w+)"[^}]*\} (\S+)', re.MULTILINE)


def read_totals(address: str | None) -> Totals | None:
    if address is None:
        return None
    time.sleep(_FLUSH_SECONDS)
    try:
        with direct.open(f"http://{address}/metrics", timeout=5) as reply:
            page = reply.read().decode(errors="replace")
    except (OSError, HTTPException) as error:
        log.warning("No time per stage: the metrics at %s cannot be read (%s)", address, error)
        return None
    totals: Totals = {}
    for part, stage, value in _SAMPLE.findall(page):
        totals[stage, part] = totals.get((stage, part), 0.0) + float(value)
    return totals


def stages_between(before: Totals | None, after: Totals | None) -> dict[str, dict[str, float]]:
    """For each stage, how often it ran between two readings, and its mean time."""
    if before is None or after is None:
        return {}
    added = {key: value - before.get(key, 0.0) for key, value in after.items()}
    return {
        stage: {"count": round(count), "mean_ms": 1000 * added[stage, "sum"] / count}
        for (stage, part), count in added.items()
        if part == "count" and count > 0
    }
