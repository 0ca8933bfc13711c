"""What was chosen to run a model, and the evidence."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """One comparison of the parity check."""

    case: str
    frames: int  # of the sequence compared
    error: float  # of its worst frame, relative to a typical frame; infinite if any value was not finite
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound

    def __str__(self) -> str:
        where = f"at {self.frames:,} frames ({self.case})"
        if math.isinf(self.error):
            return f"its output is not finite {where}"
        return f"its worst frame is off by {self.error:.1e} {where}, and the bound is {self.bound:.1e}"


@dataclass(frozen=True)
class Report:
    rows: tuple[Row, ...] = ()
    failure: str | None = None  # why it may not serve

    @classmethod
    def judging(cls, rows: list[Row]) -> "Report":
        failed = [row for row in rows if not row.passed]
        if not failed:
            return cls(tuple(rows))
        worst = max(failed, key=lambda row: row.error / row.bound)
        return cls(tuple(rows), f"it failed {len(failed)} of {len(rows)} parity checks: {worst}")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Report":
        return cls(tuple(Row(**row) for row in values["rows"]), values["failure"])


@dataclass(frozen=True)
class Selection:
    name: str
    precision: str
    device: str  # the GPU's name, or "cpu"
    versions: dict[str, str]
    folder: Path | None = None  # what was built
    report: Report = field(default_factory=Report)
    dropped: dict[str, str] = field(default_factory=dict)  # the reason for each that was tried before it
