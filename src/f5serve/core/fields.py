"""Options and settings are dataclass fields, each declared once with its help and its range.

Flags, tensors, form fields and parameters are derived from these declarations.
"""

from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, get_args

from f5serve.core.errors import InputError


@dataclass(frozen=True)
class Declaration:
    name: str
    type: type  # of a value that is not None
    default: Any
    help: str
    within: tuple[float, float] | None
    choices: tuple[str, ...] | None
    tags: frozenset[str]

    def check(self, value: object) -> None:
        if value is None and self.default is None:
            return
        if self.within:
            check_range(self.name, value, self.within, whole=self.type is int)
        if self.choices:
            check_choice(self.name, value, self.choices)


def declared(
    default: Any, help: str, *tags: str, within: tuple[float, float] | None = None, among: tuple[str, ...] | None = None
) -> Any:
    """A dataclass field. `tags` say where it applies, in words that its class defines."""
    return field(default=default, metadata={"help": help, "within": within, "choices": among, "tags": frozenset(tags)})


def declarations(record: Any, tag: str | None = None) -> dict[str, Declaration]:
    """Of a dataclass or an instance of one, by name and in order."""
    found = (
        Declaration(each.name, _value_type(each), each.default, **each.metadata)
        for each in fields(record)
        if each.metadata
    )
    return {each.name: each for each in found if tag is None or tag in each.tags}


def check_fields(record: Any) -> None:
    for name, declaration in declarations(record).items():
        declaration.check(getattr(record, name))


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


def _value_type(declared: Field[Any]) -> Any:
    arguments = get_args(declared.type)
    return arguments[0] if type(None) in arguments else declared.type
