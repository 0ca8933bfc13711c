"""One owner's part of the voice store, on a disk that other processes use too."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from f5serve.core.errors import BusyError, SetupError
from f5serve.gateway.voices.voice import Voice, from_record, reading, to_record, unpack, voice_id

log = logging.getLogger(__name__)

_MARKER = "store.json"
_LOCK_SECONDS = 10


def check_format(root: Path) -> bool:
    """Whether `root` is a store yet. One of another format is refused."""
    try:
        with reading(root / _MARKER):
            from_record((root / _MARKER).read_bytes(), "The voice store")
    except FileNotFoundError:
        return False
    return True


class Folder:
    """Readers take no lock, since every file is replaced whole. Writers take turns, inside `writing`."""

    def __init__(self, root: Path, owner: str) -> None:
        self.owner = owner
        self._root = root
        self._path = root / owner
        self._aliases = self._path / "aliases.json"

    def file(self, name_or_id: str) -> Path:
        return self._path / f"{voice_id(self.owner, name_or_id)}.zip"

    def files(self) -> list[Path]:
        return list(self._path.glob("voice_*.zip"))

    def voices(self) -> list[Voice]:
        """Oldest first. A file that cannot be read hides no other."""
        found = []
        for path in self.files():
            try:
                with suppress(FileNotFoundError), unpack(path) as (voice, _):
                    found.append(voice)
            except SetupError as error:
                log.warning("%s", error)
        return sorted(found, key=lambda voice: (voice.created_at, voice.name))

    def aliases(self) -> dict[str, str]:
        try:
            with reading(self._aliases):
                return dict(from_record(self._aliases.read_bytes(), self._aliases.name)["aliases"])
        except FileNotFoundError:
            return {}

    def save_aliases(self, aliases: dict[str, str]) -> None:
        self.save(self._aliases, to_record(aliases=aliases))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the store's lock, which the kernel frees if this process is killed."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / ".lock", timeout=_LOCK_SECONDS):
                if not check_format(self._root):
                    self.save(self._root / _MARKER, to_record())
                yield
        except Timeout:
            raise BusyError(f"Another process has held the voice store for {_LOCK_SECONDS} s") from None
        except OSError as error:
            raise SetupError(f"The voice store cannot be written: {error.strerror}") from error

    def save(self, path: Path, data: bytes) -> None:
        """A kill or a power cut leaves the old file or the new. The next write reuses any half-written scrap."""
        scrap = self._root / ".partial"
        with scrap.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scrap.replace(path)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
