"""Which entries of the engine cache are in use, and when each last was. Pruning needs this, and has no torch."""

import atexit
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from f5serve.core.locks import lock
from f5serve.core.pruning import Item, listing
from f5serve.core.settings import cache_dir

GRACE_SECONDS = 600  # nobody holds an entry between the end of a server's build and the start of its model
_CACHES = ("engines-v1", "engines-v2")
_ENTRY = re.compile(r"((?:engine|vocoder|decoder)-[\w-]+-[0-9a-f]{16})(|\.partial|\.log|\.failed|\.use)")

_held: dict[Path, BinaryIO] = {}


def hold(entry: Path) -> None:
    """Keep an entry, built or not, from being pruned for as long as this process lives."""
    with suppress(OSError):  # a cache that is read-only here still serves
        entry.parent.mkdir(parents=True, exist_ok=True)
        if entry not in _held:
            _held[entry] = lock(entry.with_suffix(".use"), shared=True)
            atexit.register(_touch, entry)
    _touch(entry)


def _touch(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry.with_suffix(".use"))


def prunable_engines() -> Iterator[Item]:
    """Each entry with its log and notes. The empty files on which builders lock stay, or two could build at once."""
    for cache in [cache_dir() / name for name in _CACHES if name in listing(cache_dir())[1]]:
        files, folders = listing(cache)
        parts: dict[str, list[tuple[int, float]]] = {}
        for name, status in (files | folders).items():
            if found := _ENTRY.fullmatch(name):
                size = _size(cache / name) if name in folders else status.st_size
                parts.setdefault(found[1], []).append((size, status.st_mtime))
        for name, each in parts.items():
            sizes, times = zip(*each, strict=True)
            yield Item(cache / name, sum(sizes), max(times), _remove, _claim)


def _size(folder: Path) -> int:
    files, folders = listing(folder)
    return sum(status.st_size for status in files.values()) + sum(_size(folder / name) for name in folders)


@contextmanager
def _claim(entry: Item) -> Iterator[None]:
    with ExitStack() as stack:
        used = entry.used
        for suffix in (".use", ".lock"):  # earlier releases hold only the second, while they build
            with suppress(FileNotFoundError):
                stack.enter_context(lock(entry.path.with_suffix(suffix), wait=False, create=False))
        with suppress(FileNotFoundError):
            used = max(used, entry.path.with_suffix(".use").stat().st_mtime)
        if time.time() - used < GRACE_SECONDS:
            raise BlockingIOError
        yield


def _remove(entry: Path) -> None:
    """If this is cut short, what is left fails the entry's own check of its files, and is built again."""
    for folder in (entry, entry.with_suffix(".partial")):
        if folder.is_dir() and not folder.is_symlink():
            shutil.rmtree(folder)
    for suffix in (".log", ".failed", ".use"):
        entry.with_suffix(suffix).unlink(missing_ok=True)
