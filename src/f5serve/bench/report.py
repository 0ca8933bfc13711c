"""The JSON report: what became of each request, the figures that follow, and all that later scoring needs."""

import json
import platform
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from f5serve import __version__
from f5serve.asr.units import BY_CHARACTER
from f5serve.core.errors import InputError
from f5serve.core.writing import reason, write_file
from f5serve.text.files import read_text

VERSION = 1
LOADS = {"run": "tasks", "sweep": "requests/s", "streams": "streams"}  # each kind of report, and its unit of load
PERCENTILES = (50, 90, 95, 99)
GATEWAY = "gateway"  # the route whose levels are judged as listeners would judge them
REFUSED = "refused"  # the cause of a request that the gateway answered with 429
DRY_SECONDS, MAX_DRY_SHARE = 0.05, 0.005

Summary = dict[str, float]  # a figure that was not measured is absent


@dataclass
class Outcome:
    """Times are in seconds from when the request was due to be sent."""

    id: str
    text: str
    started: float = 0.0  # since its level began
    latency: float = 0.0  # until its last audio, or its failure
    first_audio: float | None = None  # of a stream
    audio_seconds: float = 0.0
    underruns: int = 0
    stalled_seconds: float = 0.0
    cause: str | None = None  # of its failure
    error: str | None = None
    audio: str | None = None  # files, relative to the report
    prompt: str | None = None
    language: str | None = None  # scoring fills in the rest
    heard: str | None = None
    errors: int | None = None
    units: int | None = None  # words, or characters, in `text`
    similarity: float | None = None

    retry_after = 0.0  # how long its listener waits after a failure. It is no field, so no report stores it

    def play(self, arrived: float, seconds: float) -> None:
        """Take a stream's next piece, for a listener who starts at the first and pauses whenever audio runs out."""
        if self.first_audio is None:
            self.first_audio = arrived
        if arrived > self.played_until:
            self.underruns += 1
            self.stalled_seconds += arrived - self.played_until
        self.audio_seconds += seconds

    @property
    def played_until(self) -> float:
        return (self.first_audio or 0.0) + self.stalled_seconds + self.audio_seconds

    @property
    def ran_dry(self) -> bool:
        return self.stalled_seconds > DRY_SECONDS

    @property
    def error_rate(self) -> float | None:
        return None if self.errors is None else self.errors / (self.units or 1)


@dataclass
class Level:
    """One load, held for a while."""

    load: float
    summary: Summary
    failures: dict[str, int]
    stages: dict[str, dict[str, float]]
    requests: list[Outcome]

    @classmethod
    def of(cls, load: float, requests: list[Outcome], seconds: float, stages: dict[str, dict[str, float]]) -> "Level":
        failures = Counter(request.cause for request in requests if request.cause)
        return cls(load, summarise(requests, seconds), dict(failures.most_common()), stages, requests)


@dataclass
class Report:
    kind: str
    name: str
    created: str
    deployment: dict[str, Any]  # as the server describes itself
    client: dict[str, str]  # versions
    settings: dict[str, Any]  # the requests' options, and how they were sent
    target_ms: float | None = None  # for the 95th percentile of `wait`
    interrupted: bool = False
    scorers: dict[str, str] = field(default_factory=dict)
    levels: list[Level] = field(default_factory=list)

    @classmethod
    def begin(
        cls, kind: str, name: str, deployment: dict[str, Any], libraries: dict[str, str], settings: dict[str, Any]
    ) -> "Report":
        created = datetime.now(timezone.utc).isoformat(timespec="seconds")
        client = {"f5serve": __version__, **libraries, "python": platform.python_version()}
        return cls(kind, name, created, deployment, client, settings)

    @property
    def through_gateway(self) -> bool:
        return self.settings["route"] == GATEWAY

    @property
    def wait(self) -> str:
        """The time that a user of this route waits."""
        return "latency" if self.settings["route"] == "whole" else "first_audio"

    def meets_target(self, level: Level) -> bool:
        waited = level.summary.get(f"{self.wait}_p95_ms")
        dry = level.summary.get("dry_share", 0) >= MAX_DRY_SHARE
        faults = level.summary["failures"] or (dry if self.through_gateway else level.summary.get("underruns"))
        return self.target_ms is not None and waited is not None and waited <= self.target_ms and not faults

    @property
    def highest_load(self) -> float | None:
        """The highest load that met the target, with every lower one."""
        highest = None
        for level in sorted(self.levels, key=lambda level: level.load):
            if not self.meets_target(level):
                break
            highest = level.load
        return highest

    def path(self, folder: Path) -> Path:
        return folder / f"{'report' if self.kind == 'run' else self.kind}-{self.name}.json"

    def writable_path(self, folder: Path) -> Path:
        """For a benchmark that writes nothing until its end, which may be hours away."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {reason(error)}. Choose another --log-dir") from error
        return self.path(folder)

    def save(self, path: Path) -> None:
        content = {"version": VERSION, "highest_load": self.highest_load, **asdict(self)}
        write_file(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def summarise(outcomes: Sequence[Outcome], seconds: float) -> Summary:
    """Speed is that of the requests that succeeded, over `seconds` of wall time that the failures shared."""
    good = [outcome for outcome in outcomes if outcome.cause is None]
    audio_seconds = sum(outcome.audio_seconds for outcome in good)
    summary: Summary = {
        "requests": len(outcomes),
        "failures": len(outcomes) - len(good),
        "seconds": seconds,
        "audio_seconds": audio_seconds,
    }
    if audio_seconds:
        summary |= {"rtf": seconds / audio_seconds, "audio_seconds_per_second": audio_seconds / seconds}
    summary |= spread("latency", [outcome.latency for outcome in good])
    if waits := [outcome.first_audio for outcome in outcomes if outcome.first_audio is not None]:
        summary |= spread("first_audio", waits)
        summary["underruns"] = sum(outcome.underruns for outcome in outcomes)
        summary["stalled_seconds"] = sum(outcome.stalled_seconds for outcome in outcomes)
    return summary | _quality(outcomes)


def spread(name: str, seconds: Sequence[float]) -> Summary:
    if not seconds:
        return {}
    milliseconds = np.array(seconds) * 1000
    percentiles = {f"{name}_p{rank}_ms": float(np.percentile(milliseconds, rank)) for rank in PERCENTILES}
    return {f"{name}_mean_ms": float(milliseconds.mean()), **percentiles}


def _quality(outcomes: Sequence[Outcome]) -> Summary:
    summary: Summary = {}
    for name, by_character in (("wer", False), ("cer", True)):
        scored = [outcome for outcome in outcomes if (outcome.language in BY_CHARACTER) == by_character]
        if units := sum(outcome.units or 0 for outcome in scored):
            summary[name] = sum(outcome.errors or 0 for outcome in scored) / units
    if similarities := [outcome.similarity for outcome in outcomes if outcome.similarity is not None]:
        summary["similarity"] = float(np.mean(similarities))
    return summary


def find_report(path: Path) -> Path:
    """`path` itself, or the one report in that folder."""
    if not path.is_dir():
        return path
    found = sorted(file for prefix in ("report", "sweep", "streams") for file in path.glob(f"{prefix}-*.json"))
    if not found:
        raise InputError(f"{path} holds no benchmark report")
    if len(found) > 1:
        raise InputError(f"{path} holds several reports. Name one of {', '.join(file.name for file in found)}")
    return found[0]


def load_report(path: Path) -> Report:
    text = read_text(path)
    try:
        content = json.loads(text)
        version = content["version"]
        if version <= VERSION:
            report = Report(**{each.name: content[each.name] for each in fields(Report)})
            report.levels = [
                Level(**{**level, "requests": [Outcome(**request) for request in level["requests"]]})
                for level in content["levels"]
            ]
            return report
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a benchmark report ({type(error).__name__}: {error})") from None
    raise InputError(f"{path} has format version {version}, and this f5serve reads up to {VERSION}. Upgrade f5serve")
