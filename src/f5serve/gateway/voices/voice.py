"""A voice, and the file that holds one: a plain zip of `voice.json` and `clip.wav`."""

import hashlib
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from f5serve.audio.decode import resample
from f5serve.audio.reference import find_speech, prepare_reference
from f5serve.core import limits
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SetupError
from f5serve.text.pace import Pace

FORMAT = 1
MAX_NAME_CHARACTERS = 100
MAX_TYPED_CHARACTERS = 1_000  # of a name before it is normalised, which takes the square of its length at worst
_ID = re.compile(r"voice_[0-9a-f]{24}")


@dataclass(frozen=True)
class Voice:
    id: str
    name: str
    owner: str
    created_at: int
    transcript: str
    seconds: float
    options: dict[str, Any]  # defaults for the fields of a request's Options
    digest: str  # of the clip and transcript: what is cached under it never goes stale


@dataclass(frozen=True, eq=False)
class Speaker:
    """A clip that has passed every check, with what the narrator must know about it."""

    clip: Clip
    pace: Pace

    @property
    def nbytes(self) -> int:
        return self.clip.samples.nbytes


def check_clip(samples: np.ndarray, rate: int, transcript: str) -> Speaker:
    """The clip travels with every chunk, so it is brought to 24 kHz, and trimmed if silence makes it long."""
    if len(samples) > limits.MAX_REFERENCE_SECONDS * rate:
        samples, rate = find_speech(samples, rate), limits.SAMPLE_RATE
    reference = prepare_reference(samples, rate, transcript)
    clip = Clip(resample(samples, rate, limits.SAMPLE_RATE), limits.SAMPLE_RATE, reference.transcript)
    return Speaker(clip, reference.pace)


def normal_name(name: str) -> str:
    """One spelling for names that look the same, whichever system typed them."""
    if len(name) > MAX_TYPED_CHARACTERS:
        raise InputError(f"A voice's name must have 1 to {MAX_NAME_CHARACTERS} characters, not {len(name):,}")
    return unicodedata.normalize("NFC", name).strip()


def check_name(name: str) -> str:
    name = normal_name(name)
    if not 1 <= len(name) <= MAX_NAME_CHARACTERS:
        raise InputError(f"A voice's name must have 1 to {MAX_NAME_CHARACTERS} characters, not {len(name):,}")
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


def to_record(**fields: Any) -> bytes:
    return json.dumps({"format": FORMAT, **fields}, ensure_ascii=False, indent=2).encode()


def from_record(data: bytes, source: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(data)
    if (found := fields["format"]) != FORMAT:
        raise SetupError(f"{source} has format {found}, and this f5serve reads format {FORMAT}. Upgrade f5serve")
    del fields["format"]
    return fields


def pack(voice: Voice, clip: Clip) -> bytes:
    audio, archive = io.BytesIO(), io.BytesIO()
    soundfile.write(audio, clip.samples, clip.rate, format="WAV", subtype="FLOAT")
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("voice.json", to_record(**asdict(voice)))
        members.writestr("clip.wav", audio.getvalue())
    return archive.getvalue()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a store file that cannot be understood as the operator's problem. A missing one is left to the caller."""
    try:
        yield
    except (FileNotFoundError, SetupError):
        raise
    except (OSError, zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise SetupError(f"The voice store's file {path.name} cannot be read: {reason}") from error


@contextmanager
def unpack(path: Path) -> Iterator[tuple[Voice, zipfile.Path]]:
    """A voice and its clip, from one open file: they belong together even if the voice is replaced meanwhile."""
    with reading(path), zipfile.ZipFile(path) as members:
        yield Voice(**from_record(members.read("voice.json"), path.name)), zipfile.Path(members, "clip.wav")
