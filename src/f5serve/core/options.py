"""What one request may choose, and what a deployment chooses for a request that does not."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from f5serve.core import limits
from f5serve.core.fields import check_choice, check_range
from f5serve.core.languages import language_code

PRIORITIES = ("live", "bulk")


@dataclass(frozen=True)
class Defaults:
    """A deployment's values for the options that a request leaves out. Checked when built."""

    steps: int = 16
    cfg_strength: float = 2.0
    sway: float = -1.0
    speed: float = 1.0

    def __post_init__(self) -> None:
        Options(**vars(self))

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> "Defaults":
        """Those that a deployment's settings or description name. The rest are the built-in ones."""
        return cls(**{name: values[name] for name in DEFAULTED if name in values})

    def fill(self, options: "Options") -> "Options":
        """`options` with these in place of what was not given. All then count as given, so no server changes them."""
        return Options(**vars(self) | options.given())


DEFAULTED = tuple(field.name for field in fields(Defaults))


class _UnsetInt(int):
    """A built-in default that nobody asked for. Its type tells it from the same number given, also after `replace`."""


class _UnsetFloat(float):
    """Likewise."""


@dataclass(frozen=True)
class Options:
    """A request's settings, checked when built. One that is left out reads as its built-in default."""

    steps: int = _UnsetInt(Defaults.steps)
    cfg_strength: float = _UnsetFloat(Defaults.cfg_strength)
    sway: float = _UnsetFloat(Defaults.sway)
    speed: float = _UnsetFloat(Defaults.speed)
    duration: float | None = None  # seconds of new speech in all; overrides `speed`
    seed: int | None = None
    language: str | None = None  # how numbers are read; None takes the deployment's
    priority: str = "live"

    def __post_init__(self) -> None:
        check_range("steps", self.steps, limits.STEPS, whole=True)
        check_range("cfg_strength", self.cfg_strength, limits.CFG_STRENGTH)
        check_range("sway", self.sway, limits.SWAY)
        check_range("speed", self.speed, limits.SPEED)
        check_choice("priority", self.priority, PRIORITIES)
        if self.duration is not None:
            # Rounded, since the float32 nearest to a limit may lie just outside it.
            seconds = round(self.duration, 6) if isinstance(self.duration, float) else self.duration
            check_range("duration", seconds, limits.DURATION_SECONDS)
        if self.seed is not None:
            check_range("seed", self.seed, limits.SEED, whole=True)
        object.__setattr__(self, "language", language_code(self.language))

    def given(self) -> dict[str, Any]:
        """The options that a server must be told. No deployment has another default for `priority`."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(value, _UnsetInt | _UnsetFloat | None) and (name, value) != ("priority", Options.priority)
        }

    def seeded(self) -> "Options":
        """These options, with a random seed if they have none. It is short enough to survive JSON."""
        return self if self.seed is not None else replace(self, seed=secrets.randbits(31))
