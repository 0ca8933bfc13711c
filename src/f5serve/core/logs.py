"""A server's log: one line an event, as text or JSON, in every one of its processes."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from f5serve.core.fields import check_choice

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")
WELL_FORMED_ID = r"[A-Za-z0-9._:=/+-]{1,128}"  # a caller's own id is kept, and logged, only in this form


@dataclass(frozen=True)
class Logs:
    """Checked when built."""

    level: str = "info"
    format: str = "text"

    def __post_init__(self) -> None:
        check_choice("log_level", self.level.lower(), LEVELS)
        check_choice("log_format", self.format.lower(), FORMATS)

    @classmethod
    def inherited(cls) -> "Logs":
        """What the process that started this one chose."""
        return cls(os.environ.get("F5SERVE_LOG_LEVEL") or cls.level, os.environ.get("F5SERVE_LOG_FORMAT") or cls.format)

    @property
    def as_json(self) -> bool:
        return self.format.lower() == "json"

    def variables(self) -> dict[str, str]:
        return {"F5SERVE_LOG_LEVEL": self.level, "F5SERVE_LOG_FORMAT": self.format}

    def install(self, prefix: str = "") -> None:
        """Write this process's log to standard error. Libraries stay at warnings: their details quote requests."""
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter(self.as_json, prefix))
        libraries = Throttle()  # some warn of each malformed request
        handler.addFilter(lambda record: record.name.startswith("f5serve") or libraries.filter(record))
        level = logging.getLevelName(self.level.upper())
        logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
        logging.getLogger("f5serve").setLevel(level)
        logging.captureWarnings(True)


def is_json() -> bool:
    """Whether this process logs JSON, so that nothing else may be printed."""
    formatters = (handler.formatter for handler in logging.getLogger().handlers)
    return any(isinstance(each, _Formatter) and each.as_json for each in formatters)


def fields(**values: object) -> dict[str, Any]:
    """A log call's `extra`: values that a line carries by name. Those that are None are left out."""
    return {"fields": {name: value for name, value in values.items() if value is not None}}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, prefix: str) -> None:
        super().__init__()
        self.as_json, self._prefix = as_json, prefix

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        when, message = when.replace("+00:00", "Z"), super().format(record)
        named: Mapping[str, object] = getattr(record, "fields", {})
        if self.as_json:
            line = json.dumps({"time": when, "level": record.levelname.lower(), "message": message, **named})
        else:
            unsaid = {name: value for name, value in named.items() if f"%({name})" not in str(record.msg)}
            pairs = (f"{name}={_quoted(str(value))}" for name, value in unsaid.items())
            line = " ".join([when, record.levelname, message, *pairs])
        return self._prefix + line.replace("\n", f"\n{self._prefix}")


def _quoted(value: str) -> str:
    is_bare = value.isprintable() and not set(value) & set(' "=\\')
    return value if value and is_bare else json.dumps(value, ensure_ascii=not value.isprintable())


class Once(logging.Filter):
    """For a logger whose lines are about a file, which a process may read more than once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


class Throttle(logging.Filter):
    """For a logger whose lines clients can cause at will. The next line to pass says how many were `suppressed`."""

    def __init__(self, burst: int = 20, a_second: float = 1.0, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._burst, self._a_second, self._clock = burst, a_second, clock
        self._allowed, self._seen, self._suppressed = float(burst), clock(), 0
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        with self._lock:
            now = self._clock()
            self._allowed, self._seen = min(self._burst, self._allowed + (now - self._seen) * self._a_second), now
            if self._allowed < 1:
                self._suppressed += 1
                return False
            if self._suppressed:
                record.fields = {**getattr(record, "fields", {}), "suppressed": self._suppressed}
            self._allowed, self._suppressed = self._allowed - 1, 0
            return True
