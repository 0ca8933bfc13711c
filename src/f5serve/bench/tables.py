"""A report as tables of text, which the terminal and the HTML page both show."""

from dataclasses import dataclass
from typing import Any

from f5serve.bench.report import LOADS, MAX_DRY_SHARE, PERCENTILES, Report, Summary

WAITS = {"latency": "Latency", "first_audio": "First audio"}
FIGURES = {  # a summary's keys, with their labels and formats
    "requests": ("Requests", ".0f"),
    "failures": ("Failed", ".0f"),
    "seconds": ("Wall time, s", ".2f"),
    "audio_seconds": ("Audio, s", ".1f"),
    "rtf": ("RTF", ".4f"),
    "audio_seconds_per_second": ("Audio s/s", ".2f"),
    **{
        f"{wait}_{statistic}_ms": (f"{label} {statistic}, ms", ".1f")
        for wait, label in WAITS.items()
        for statistic in ("mean", *(f"p{rank}" for rank in PERCENTILES))
    },
    "underruns": ("Underruns", ".0f"),
    "stalled_seconds": ("Stalled, s", ".2f"),
    "accepted": ("Accepted", ".0f"),
    "ran_dry": ("Ran dry", ".0f"),
    "dry_share": ("Ran dry, of accepted", ".2%"),
    "refusals": ("Refused", ".0f"),
    "refusal_p50_ms": ("Refusal p50, ms", ".1f"),
    "refusal_p95_ms": ("Refusal p95, ms", ".1f"),
    "client_cpu": ("Client CPU, of one core", ".0%"),
    "wer": ("Word error rate", ".2%"),
    "cer": ("Character error rate", ".2%"),
    "similarity": ("Speaker similarity", ".3f"),
}
_SCORES = ("wer", "cer", "similarity")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    numeric: bool = True  # every column but the first is set to the right

    def __str__(self) -> str:
        rows = [[_printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * min(width, 40) if not self.numeric else "-" * width for width in widths])
        aligns = ["<", *[">" if self.numeric else "<"] * (len(widths) - 1)]
        return "\n".join(
            "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)).rstrip()
            for row in rows
        )


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def figure(summary: Summary, key: str) -> str:
    return format(summary[key], FIGURES[key][1]) if key in summary else "-"


def setup(report: Report) -> dict[str, str]:
    """What was measured, and how."""
    deployment = dict(report.deployment)
    versions = deployment.pop("versions", None)
    settings = {key: value for key, value in report.settings.items() if value is not None}
    if deployment.get("engine"):  # a server that describes itself names no GPU only if it has none
        deployment["gpu"] = deployment.get("gpu") or "none"
    return {
        **{key: str(value or "not stated") for key, value in deployment.items()},
        "steps": str(settings.pop("steps", "not stated")),
        "workload": report.name,
        **{key.replace("_", " "): str(value) for key, value in (settings | report.scorers).items()},
        "server versions": _pairs(versions or {}) or "not stated",
        "client versions": _pairs(report.client),
    }


def headline(report: Report) -> str:
    """The answer, in a sentence."""
    interrupted = "Interrupted. " if report.interrupted else ""
    if report.kind == "run":
        summary = report.levels[0].summary
        keys = ("rtf", f"{report.wait}_p50_ms", f"{report.wait}_p95_ms")
        rtf, median, tail = (figure(summary, key) for key in keys)
        counts = f"{figure(summary, 'requests')} sent, {figure(summary, 'failures')} failed"
        speed = f"RTF {rtf}, {figure(summary, 'audio_seconds_per_second')} audio s/s"
        waits = f"{WAITS[report.wait].lower()} p50 {median} ms, p95 {tail} ms"
        scores = "".join(f" {FIGURES[key][0]} {figure(summary, key)}." for key in _SCORES if key in summary)
        return f"{interrupted}{counts}. {speed}; {waits}.{scores}"
    faults = "failure" if report.wait == "latency" else "failure or underrun"
    if report.through_gateway:
        faults = f"refusal or failure, with under {MAX_DRY_SHARE:.1%} running dry"
    target = f"p95 {WAITS[report.wait].lower()} within {report.target_ms:g} ms and no {faults}"
    if not report.levels:
        return f"{interrupted}No load was held to its end."
    if report.highest_load is None:
        return f"{interrupted}The lowest load that was tried did not hold {target}."
    more = " No higher load was measured." if report.highest_load == report.levels[-1].load else ""
    return f"{interrupted}Highest load with {target}: {report.highest_load:.4g} {LOADS[report.kind]}.{more}"


def tables(report: Report) -> list[Table]:
    """The results, with a column for each level, then stages and failures where there are any."""
    levels, unit = report.levels, LOADS[report.kind]
    loads = [f"{level.load:.4g}" for level in levels]
    results = [
        [label, *(figure(level.summary, key) for level in levels)]
        for key, (label, _) in FIGURES.items()
        if any(key in level.summary for level in levels)
    ]
    if report.target_ms is not None:
        results.append(["Target", *("met" if report.meets_target(level) else "missed" for level in levels)])
    stages = [
        [stage, *(f"{level.stages[stage]['mean_ms']:.2f}" if stage in level.stages else "-" for level in levels)]
        for stage in sorted({stage for level in levels for stage in level.stages})
    ]
    failures = []
    for load, level in zip(loads, levels, strict=True):
        for cause, count in level.failures.items():
            first = next(request for request in level.requests if request.cause == cause)
            failures.append([cause, str(count), load, f"{first.id}: {first.error}"])
    every = [
        Table([f"Load, {unit}", *loads], results),
        Table(["Mean time in stage, ms", *loads], stages),
        Table(["Failure", "Count", "Load", "First"], failures, numeric=False),
        Table(["Setup", ""], [list(row) for row in setup(report).items()], numeric=False),
    ]
    return [table for table in every if table.rows]


def _pairs(versions: dict[str, Any]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
