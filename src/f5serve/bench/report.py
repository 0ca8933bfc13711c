"""The JSON report, which holds all that later scoring, comparing and drawing need."""

import json
import tempfile
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from f5serve.bench.outcome import Outcome, Summary, failures_by_cause, summarise
from f5serve.core.errors import InputError
from f5serve.core.writing import reason, write_file
from f5serve.text.files import read_text

VERSION = 1
LOADS = {"run": "tasks", "sweep": "requests/s", "streams": "streams"}  # each kind of report, and its unit of load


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
        return cls(load, summarise(requests, seconds), failures_by_cause(requests), stages, requests)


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

    @property
    def wait(self) -> str:
        """The time that a user of this route waits."""
        return "latency" if self.settings["route"] == "whole" else "first_audio"

    def meets_target(self, level: Level) -> bool:
        waited = level.summary.get(f"{self.wait}_p95_ms")
        faults = level.summary["failures"] or level.summary.get("underruns")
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

    def save(self, path: Path) -> None:
        content = {"version": VERSION, "highest_load": self.highest_load, **asdict(self)}
        write_file(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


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


def check_writable(folder: Path) -> None:
    """For a benchmark that writes nothing until its end, which may be hours away."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {reason(error)}. Choose another --log-dir") from error
