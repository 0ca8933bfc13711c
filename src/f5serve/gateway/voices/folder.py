"""The voice store's files, on a disk that other processes use too.

A voice is a zip of `voice.json`, `clip.wav` and, if it names a model, `model.txt`. That is no field of `voice.json`,
since the first release takes a field that it lacks for damage, but passes over a file.
"""

import io
import json
import logging
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from f5serve.audio.decode import decode
from f5serve.client.job_protocol import exact_wav
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, InputError, SetupError
from f5serve.core.options import OPTIONS
from f5serve.core.writing import write_file
from f5serve.gateway.voices.voice import StoredVoice, voice_id

log = logging.getLogger(__name__)

FORMAT = 1
_MARKER = "store.json"
_MODEL = "model.txt"
_LOCK_SECONDS = 10

OpenVoice = tuple[StoredVoice, Callable[[], Clip]]  # the function reads its clip, as it was stored


class Folder:
    """One owner's. Readers take no lock, since every file is replaced whole. Writers take turns, inside `writing`."""

    def __init__(self, root: Path, owner: str) -> None:
        self.owner = owner
        self._root = root
        self._path = root / owner

    def file(self, name_or_id: str) -> Path:
        return self._path / f"{voice_id(self.owner, name_or_id)}.zip"

    def files(self) -> list[Path]:
        return list(self._path.glob("voice_*.zip"))

    def voices(self) -> list[StoredVoice]:
        """Oldest first. A file that cannot be read hides no other."""
        found = []
        for path in self.files():
            try:
                with suppress(FileNotFoundError), open_voice(path) as (voice, _):
                    found.append(voice)
            except SetupError as error:
                log.warning("%s", error)
        return sorted(found, key=lambda voice: (voice.created_at, voice.name))

    def aliases(self) -> dict[str, str]:
        path = self._path / "aliases.json"
        with suppress(FileNotFoundError), _reading(path):
            return dict(_from_record(path.read_bytes(), path.name)["aliases"])
        return {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the store's lock, which the kernel frees if this process is killed."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / ".lock", timeout=_LOCK_SECONDS):
                if not check_format(self._root):
                    _save(self._root / _MARKER, _to_record())
                yield
        except Timeout:
            raise BusyError(f"Another process has held the voice store for {_LOCK_SECONDS} s") from None
        except OSError as error:
            raise SetupError(f"The voice store cannot be written: {error.strerror}") from error

    def save_aliases(self, aliases: dict[str, str]) -> None:
        _save(self._path / "aliases.json", _to_record(aliases=aliases))

    def save_voice(self, path: Path, voice: StoredVoice, clip: Clip) -> None:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as members:
            fields = asdict(voice)
            if model := fields.pop("model"):
                members.writestr(_MODEL, model)
            members.writestr("voice.json", _to_record(**fields))
            members.writestr("clip.wav", exact_wav(clip))
        _save(path, archive.getvalue())


def check_format(root: Path) -> bool:
    """Whether `root` is a store yet. One of another format is refused."""
    with suppress(FileNotFoundError), _reading(root / _MARKER):
        _from_record((root / _MARKER).read_bytes(), "The voice store")
        return True
    return False


@contextmanager
def open_voice(path: Path) -> Iterator[OpenVoice]:
    """Both parts come from one open file, so they belong together even if the voice is replaced meanwhile."""

    def read_clip() -> Clip:
        with _reading(path):
            return Clip(*decode(members.read("clip.wav")), voice.transcript)

    with _reading(path):
        members = zipfile.ZipFile(path)
    with members:
        with _reading(path):
            fields = _from_record(members.read("voice.json"), path.name)
            if _MODEL in members.namelist():
                fields["model"] = members.read(_MODEL).decode().strip() or None
            voice = StoredVoice(**fields)
            if unknown := ", ".join(sorted(set(voice.options) - OPTIONS.keys())):
                raise SetupError(f"{path.name} sets options that this f5serve lacks: {unknown:.80}. Upgrade f5serve")
        yield voice, read_clip


def _save(path: Path, data: bytes) -> None:
    """Under the lock, where any half-written file is one that a killed writer left."""
    for scrap in path.parent.glob(".*.part"):
        scrap.unlink()
    try:
        write_file(path, data)
    except InputError as error:  # this is the operator's problem, and a client should not see the path
        raise error.__cause__ or error from None


def _to_record(**fields: Any) -> bytes:
    return json.dumps({"format": FORMAT, **fields}, ensure_ascii=False, indent=2).encode()


def _from_record(data: bytes, source: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(data)
    if (found := fields["format"]) != FORMAT:
        raise SetupError(f"{source} has format {found}, and this f5serve reads format {FORMAT}. Upgrade f5serve")
    del fields["format"]
    return fields


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Report a store file that cannot be understood as the operator's problem. A missing one is left to the caller."""
    try:
        yield
    except (FileNotFoundError, SetupError):
        raise
    except (OSError, zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise SetupError(f"The voice store's file {path.name} cannot be read: {reason}") from error
