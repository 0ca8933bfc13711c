"""Tags in a text that direct its reading: a pause, or a change of voice."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_PAUSE_SECONDS

TAG_LIKE = re.compile(r"\[ *(?:pause|voice *[:：=])|< *break", re.IGNORECASE)  # how every tag starts
_VALUE = r"[^\[\]\ufdd0]{0,500}"  # within a paragraph
# With no colon, only a length tells a tag from a stage direction, such as [pause for effect].
_BARE_LENGTH = r"\s{0,9}(?:for\s)?\d{0,9}\.?\d{1,9}\s?(?:ms|s|secs?|seconds?)? {0,9}\]"
# Never a part of the value too, or a pattern that repeats a tag would try twice as many ways for each.
_SEPARATOR = r"(?: *[:：=]|\s*for|(?! *[:：=]|\s*for))"
BRACKETED = re.compile(
    rf"(?i:\[ {{0,9}}((?:pause|voice)(?= {{0,9}}[:：=])|pause(?={_BARE_LENGTH})){_SEPARATOR}({_VALUE})\])"
)
BRACKETED_START = rf"(?i:\[ {{0,9}}(?:[a-z]{{0,5}} {{0,9}}|(?:pause|voice) {{0,9}}[:：=]{_VALUE}|pause[\s\w.]{{0,50}}))"
MAX_NAME_CHARACTERS = 100

_LENGTH = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:(ms)|s|secs?|seconds?)?", re.IGNORECASE)
_STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.8, "x-strong": 1.2}  # seconds
_AROUND_VALUE = " /\\\"'“”‘’"  # an unquoted value takes in the tag's slash, and editors curl quotes


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class VoiceChange:
    name: str


Tag = Pause | VoiceChange


def bracketed_tag(kind: str, value: str) -> Tag:
    """What [kind:value] means."""
    value = value.strip().replace("\n", " ")
    if kind.lower() == "pause":
        return _pause(value)
    if not 0 < len(value) <= MAX_NAME_CHARACTERS:
        cause = f"a name of {len(value):,} characters" if value else "an empty name"
        raise InputError(f"a voice tag has {cause}, and the limit is 1 to {MAX_NAME_CHARACTERS} characters")
    return VoiceChange(value)


def break_tag(attributes: Mapping[str, str | None]) -> Pause:
    """What SSML's <break> means."""
    values = {name: (value or "").strip(_AROUND_VALUE) for name, value in attributes.items()}
    if "time" in values:
        return _pause(values["time"])
    if values and "strength" not in values:
        raise InputError(f"a pause tag takes time or strength, not {next(iter(values))[:40]!r}")
    if (strength := values.get("strength", "medium").lower()) not in _STRENGTHS:
        raise InputError(f"a pause tag's strength must be one of {', '.join(_STRENGTHS)}, not {strength[:40]!r}")
    return Pause(_STRENGTHS[strength])


def _pause(length: str) -> Pause:
    if not (found := _LENGTH.fullmatch(length)):
        raise InputError(
            f"a pause tag needs a length such as 1.5s or 500ms, not {length[:40]!r}, "
            f"and the limit is {MAX_PAUSE_SECONDS:g} s"
        )
    if (seconds := float(found[1]) / (1_000 if found[2] else 1)) > MAX_PAUSE_SECONDS:
        raise InputError(f"a pause tag asks for {seconds:g} s, and the limit is {MAX_PAUSE_SECONDS:g} s")
    return Pause(seconds)
