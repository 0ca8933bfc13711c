"""A stored voice, its name and id, and the ways in which a request about one can be wrong."""

import hashlib
import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from f5serve.core.errors import InputError

MAX_NAME_CHARACTERS = 100
MAX_TYPED_CHARACTERS = 1_000  # of a name before it is normalised, which takes the square of its length at worst
_ID = re.compile(r"voice_[0-9a-f]{24}")
_LENGTH_RULE = f"A voice's name must have 1 to {MAX_NAME_CHARACTERS} characters"


@dataclass(frozen=True)
class StoredVoice:
    id: str
    name: str
    owner: str
    created_at: int
    transcript: str  # if it is empty, only a model that needs none can use the voice
    seconds: float
    options: dict[str, Any]  # defaults for the fields of a request's Options
    digest: str  # of the clip and transcript: what is cached under it never goes stale
    model: str | None = None  # a gateway's name for the model that speaks it, unless a request names another


class UnknownVoiceError(InputError):
    cause = "voice_not_found"


class NameTakenError(InputError):
    cause = "name_taken"


class ReadOnlyVoiceError(InputError):
    cause = "voice_read_only"


class VoiceLimitError(InputError):
    cause = "voice_limit"


def normal_name(name: str) -> str:
    """One spelling for names that look the same, whichever system typed them."""
    if len(name) > MAX_TYPED_CHARACTERS:
        raise InputError(f"{_LENGTH_RULE}, not {len(name):,}")
    return unicodedata.normalize("NFC", name).strip()


def check_name(name: str) -> str:
    name = normal_name(name)
    if not 1 <= len(name) <= MAX_NAME_CHARACTERS:
        raise InputError(f"{_LENGTH_RULE}, not {len(name):,}")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError("A voice's name must be valid Unicode with no control characters")
    if _ID.fullmatch(name):
        raise InputError("A voice's name must not have the form of a voice id")
    return name


def voice_id(owner: str, name_or_id: str) -> str:
    """The id that `owner`'s voice has or would have. Only this ever becomes part of a path."""
    if _ID.fullmatch(name_or_id):
        return name_or_id
    return "voice_" + hashlib.sha256(json.dumps([owner, normal_name(name_or_id)]).encode()).hexdigest()[:24]
