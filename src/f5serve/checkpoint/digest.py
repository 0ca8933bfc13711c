"""Identify weights by their contents, reading a large file only once."""

import hashlib
from contextlib import suppress
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.settings import cache_dir
from f5serve.core.writing import write_file

REMEMBER_FROM_BYTES = 64 * 2**20


def digest_of(*parts: object) -> str:
    """Of values whose `repr` tells them apart."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The file's SHA-256. A large file's is remembered for as long as nothing writes to it."""
    status = path.stat()
    if status.st_size < REMEMBER_FROM_BYTES:
        return _sha256(path)
    # The change time moves with every write, even one that restores the modification time.
    identity = digest_of(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = cache_dir() / "digests-v1" / identity
    with suppress(OSError, UnicodeDecodeError):
        if len(digest := note.read_text(encoding="ascii")) == 64:  # a damaged note is not believed
            return digest
    digest = _sha256(path)
    with suppress(InputError):  # a read-only cache costs time and nothing else
        write_file(note, digest)
    return digest


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()
