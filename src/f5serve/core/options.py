"""What one request may choose. To add an option, declare it here and read it where it takes effect."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from f5serve.core import limits
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations, declared
from f5serve.core.languages import language_code

MAX_SEED = 2**63 - 1
MIN_DURATION = 0.1

# The tags: who may set an option's default, and whether a stored chunk's key must hold it beside its text and length.
DEPLOYMENT, VOICE, SOUND = "deployment", "voice", "sound"


@dataclass(frozen=True)
class Options:
    """Checked when built. None means not given: it is not sent, and the voice, deployment or model supplies it."""

    steps: int | None = declared(
        None, "Flow steps. Fewer are faster and rougher.", DEPLOYMENT, VOICE, SOUND, within=(1, 128)
    )
    cfg_strength: float | None = declared(
        None, "Classifier-free guidance. 0 turns it off.", DEPLOYMENT, VOICE, SOUND, within=(0.0, 10.0)
    )
    sway: float | None = declared(
        None, "Where the steps crowd, from -1 (early) to 1 (late).", DEPLOYMENT, VOICE, SOUND, within=(-1.0, 1.0)
    )
    speed: float | None = declared(
        None, "Pace, as a multiple of the reference clip's.", DEPLOYMENT, VOICE, within=(0.25, 4.0)
    )
    duration: float | None = declared(
        None, "Seconds of speech in all. Overrides speed.", within=(MIN_DURATION, 36_000.0)
    )
    seed: int | None = declared(None, "Repeats a result. Random if left out.", SOUND, within=(0, MAX_SEED))
    language: str | None = declared(
        None, "How numbers are read: en, zh, auto (either, by script) or none. A language's name works too.", VOICE
    )
    instructions: str | None = declared(None, "How to speak, in words, for a model that follows them.", VOICE, SOUND)
    loudness: float | None = declared(
        None, "Integrated loudness in LUFS, such as -19. Peaks are limited.", within=(-40.0, -10.0)
    )
    priority: str = declared("live", "Bulk work yields to live work.", among=("live", "bulk"))

    def __post_init__(self) -> None:
        # Rounded, since the float32 nearest to the shortest duration lies just outside it.
        rounded = {"duration": round(self.duration, 6)} if isinstance(self.duration, float) else {}
        for name, value in (vars(self) | rounded).items():
            OPTIONS[name].check(value)
        object.__setattr__(self, "language", language_code(self.language))
        object.__setattr__(self, "instructions", _clean_instructions(self.instructions))

    @classmethod
    def defaults_in(cls, values: Mapping[str, Any]) -> "Options":
        """The defaults among a deployment's settings or in its description."""
        return cls(**{name: values[name] for name in declarations(cls, DEPLOYMENT) if name in values})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != OPTIONS[name].default}

    def over(self, defaults: "Options") -> "Options":
        """These options, with `defaults` in place of those that were not given."""
        return Options(**defaults.given() | self.given())

    def without(self, names: Iterable[str]) -> "Options":
        return replace(self, **{name: OPTIONS[name].default for name in names})

    def seeded(self) -> "Options":
        """These options, with a random seed if they have none. It is short enough to survive JSON."""
        return self if self.seed is not None else replace(self, seed=secrets.randbits(31))


OPTIONS = declarations(Options)


def check_instructions(instructions: str | None, limit: int = limits.MAX_INSTRUCTIONS_CHARACTERS) -> None:
    if instructions and len(instructions) > limit:
        raise InputError(f"instructions has {len(instructions):,} characters, and the limit is {limit:,}")


def _clean_instructions(instructions: object) -> str | None:
    """On one line. A blank is the same as none."""
    if instructions is None:
        return None
    if not isinstance(instructions, str):
        raise InputError(f"instructions must be a string, not {type(instructions).__name__}")
    check_instructions(instructions, limits.MAX_TEXT_CHARACTERS)
    try:
        instructions.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"instructions is not valid Unicode at character {error.start + 1}") from None
    return " ".join(instructions.replace("\ufeff", "").split()) or None
