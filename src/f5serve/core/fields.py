"""Checks."""

from numbers import Integral, Real

from f5serve.core.errors import InputError


def check_range(name: str, value: object, bounds: tuple[float, float], *, whole: bool = False) -> None:
    """Refuse anything but a number within `bounds`, ends included. NaN is outside every range."""
    low, high = bounds
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low} to {high}, not {value!r:.40}")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r:.40}")
