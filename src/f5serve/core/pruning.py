"""Remove what was used longest ago from a folder of things that can be made again."""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from f5serve.core.errors import InputError
from f5serve.core.writing import PART, abandoned, reason

_UNLOCKED_PART = re.compile(r"\.[0-9a-f]{16}\.part")  # earlier releases hold no lock, so only its age can tell
_UNLOCKED_PART_SECONDS = 86_400


class Item(NamedTuple):
    """Files that are removed together."""

    path: Path
    size: int
    used: float  # when last, as `time.time` gives it
    remove: Callable[[Path], None]
    # Held while it is removed. Raises BlockingIOError if it is in use, or has been since it was listed.
    claim: Callable[["Item"], AbstractContextManager[object]]
    is_leftover: bool = False  # of a writer that was killed, so that it goes whatever the limits


@dataclass
class Pruned:
    removed: int = 0
    leftovers: int = 0
    freed: int = 0  # bytes
    kept: int = 0
    kept_size: int = 0
    in_use: int = 0  # of those kept: the limits would have removed them
    failures: list[str] = field(default_factory=list)


def prune(items: Iterable[Item], max_size: int | None, max_age: float | None, *, dry_run: bool = False) -> Pruned:
    """Until what remains is within both limits, as far as it is not in use."""
    oldest_first = sorted(items, key=lambda item: (item.used, item.path))
    pruned, now = Pruned(), time.time()
    size = sum(item.size for item in oldest_first if not item.is_leftover)
    for item in oldest_first:
        is_due = (max_size is not None and size > max_size) or (max_age is not None and now - item.used > max_age)
        if item.is_leftover:
            if _remove(item, pruned, dry_run):
                pruned.leftovers += 1
        elif is_due and _remove(item, pruned, dry_run):
            pruned.removed, size = pruned.removed + 1, size - item.size
        else:
            pruned.kept += 1
    pruned.kept_size = size
    return pruned


def _remove(item: Item, pruned: Pruned, dry_run: bool) -> bool:
    try:
        with item.claim(item):
            if not dry_run:
                item.remove(item.path)
    except BlockingIOError:
        pruned.in_use += not item.is_leftover
        return False
    except FileNotFoundError:  # its writer has finished, or another prune was quicker
        return not item.is_leftover
    except OSError as error:
        pruned.failures.append(f"Cannot remove {error.filename or item.path}: {reason(error)}")
        return False
    pruned.freed += item.size
    return True


def listing(folder: Path) -> tuple[dict[str, os.stat_result], dict[str, os.stat_result]]:
    """Its plain files and its folders, by name. Links are neither, and what vanishes meanwhile is left out."""
    found: dict[int, dict[str, os.stat_result]] = defaultdict(dict)
    try:
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    found[stat.S_IFMT(status.st_mode)][entry.name] = status
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {reason(error)}") from error
    return found[stat.S_IFREG], found[stat.S_IFDIR]


def leftovers(folder: Path, files: Mapping[str, os.stat_result]) -> Iterator[Item]:
    """The .part files among `files`. Their claim spares those that are still being written."""
    for name, status in files.items():
        is_stale = _UNLOCKED_PART.fullmatch(name) and time.time() - status.st_mtime > _UNLOCKED_PART_SECONDS
        if is_stale or PART.fullmatch(name):
            yield Item(folder / name, status.st_size, status.st_mtime, Path.unlink, _claim_part, is_leftover=True)


def _claim_part(part: Item) -> AbstractContextManager[object]:
    return abandoned(part.path)
