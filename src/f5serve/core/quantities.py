"""Sizes and ages as people write them."""

import re
from collections.abc import Mapping

from f5serve.core.errors import InputError

_QUANTITY = re.compile(r"(\d{1,18}(?:\.\d{0,9})?|\.\d{1,9})\s*([a-z]*)")
_BYTES = {"b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1_000), ("b", 1_000), ("i", 1_024), ("ib", 1_024))
}
_SECONDS = {
    name: seconds
    for names, seconds in {
        "s sec second seconds": 1,
        "min minute minutes": 60,  # a bare m could mean months
        "h hr hour hours": 3_600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}


def parse_size(text: str, name: str) -> int:
    """In bytes. `name` is the setting's, for the error."""
    return round(_parse(text, _BYTES, f"{name} must be a size with its unit, such as 500MB, 1.5GB or 20GiB"))


def parse_age(text: str, name: str) -> float:
    """In seconds."""
    return _parse(text, _SECONDS, f"{name} must be a time with its unit, such as 90min, 12h, 30d or 2w")


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1_000
    return f"{size:.3g} TB"


def _parse(text: str, units: Mapping[str, int], rule: str) -> float:
    """Only 0 may go without a unit: whoever types 20 does not mean bytes or seconds."""
    if found := _QUANTITY.fullmatch(text.strip().lower()):
        number, unit = float(found[1]), found[2]
        if unit in units or not (number or unit):
            return number * units.get(unit, 0)
    raise InputError(f"{rule}, not {text!r:.40}")
