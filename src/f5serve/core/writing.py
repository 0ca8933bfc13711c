"""Write a file so that it is either whole or as it was before, and say why if it cannot be written."""

import errno
import hashlib
import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from f5serve.core.errors import InputError
from f5serve.core.locks import lock

PART = re.compile(r"\.([0-9a-f]{12})-[0-9a-f]{12}\.part")  # the mark of the name that it will take, and its writer's
_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk is full up to this user's quota",
    errno.EFBIG: "the disk is full up to the limit on one file's size",
}
_CANNOT_SYNC = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)  # a folder that we may not read, or some network disks


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as file, explained(path):
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a new file, which takes the name `path` once the block has ended well and every byte is on the disk.

    A link is followed. A device or a pipe, such as /dev/stdout, cannot be replaced, and is written to as it is.
    """
    with ExitStack() as stack:
        with explained(path):
            if partial := _begin(path):
                stack.callback(partial.unlink, missing_ok=True)
                with suppress(OSError):  # where there are no locks, nobody takes it for a leftover either
                    stack.enter_context(lock(partial))
            file = (partial or path).open("wb")
        try:
            yield file
            with explained(path):
                file.flush()
                if partial:
                    os.fsync(file.fileno())  # some file systems find only now that they have no room
                file.close()
                if partial:
                    partial.replace(os.path.realpath(path))
                    _sync_folder(partial.parent)
        finally:
            with suppress(OSError):  # closing tries the failed write again
                file.close()


def remove_leftovers(*paths: Path) -> None:
    """Remove the .part files that killed writers of `paths` left. Each folder is listed once."""
    marks = defaultdict(set)
    for path in map(Path, map(os.path.realpath, paths)):
        marks[path.parent].add(_mark(path))
    for folder, wanted in marks.items():
        with suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208 (a Path for each of thousands is slow)
                if (part := PART.fullmatch(name)) and part[1] in wanted:
                    with suppress(OSError), abandoned(folder / name):
                        (folder / name).unlink()


def abandoned(partial: Path) -> BinaryIO:
    """The lock under which a .part file may be deleted. Raises OSError unless its writer is known to be gone."""
    return lock(partial, shared=True, wait=False, create=False)


@contextmanager
def drafting(path: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """For libraries that write by name, and may add files beside it: give a draft's name for the file or folder."""
    home = path if is_folder else path.parent
    with explained(path):
        home.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".part", ".", home) as draft:
            yield Path(draft) if is_folder else Path(draft, path.name)
            for file in list(Path(draft).iterdir()):
                file.replace(home / file.name)


def check_replaceable(path: Path) -> None:
    """Refuse a name that `replacing` would refuse."""
    with explained(path):
        if partial := _begin(path):
            partial.unlink(missing_ok=True)


@contextmanager
def explained(target: Path | str) -> Iterator[None]:
    """Turn the system's refusal to write `target` into a message. A reader that hangs up is no such refusal."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {target}: {reason(error)}") from error


def reason(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{_NO_ROOM[error.errno]} ({cause})" if error.errno in _NO_ROOM else cause


def _sync_folder(folder: Path) -> None:
    """Without this, a power cut could undo the rename."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _mark(target: Path) -> str:
    """A name may be too long to be part of another."""
    return hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]


def _begin(path: Path) -> Path | None:
    """A new, empty file beside the one that `path` leads to, or None for a device or a pipe."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        return None
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{_mark(target)}-{secrets.token_hex(6)}.part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    with suppress(OSError):  # there is no old file, or its disk has no permissions
        shutil.copymode(path, partial)
    return partial
