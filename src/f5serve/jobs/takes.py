"""A sentence's takes, and the store's record of which one a job uses.

Take 0 is the chunk as it was planned, and the others differ in their seed. Each is an ordinary chunk of the store.
"""

import hashlib
import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.locks import lock
from f5serve.core.writing import explained, reason, remove_leftovers, write_file

FOLDER = "takes-v1"  # in the chunk store, where the first release ignores it


class Choice(NamedTuple):
    take: int = 0
    tried: int = 1  # takes below this number have been made before
    is_asked: bool = False  # by --retake, so that only another --retake changes it


def take_of(chunk: Chunk, number: int) -> Chunk:
    """This is part of the store's format: a take that was pruned is made again from its number."""
    if not number:
        return chunk
    seed = int(hashlib.sha256(f"{chunk.options.seed} {number}".encode()).hexdigest()[:8], 16) >> 1
    return replace(chunk, options=replace(chunk.options, seed=seed))


class Choices:
    """A small file for each sentence that has more than one take, named by the key of take 0. None is ever pruned."""

    def __init__(self, store: Path) -> None:
        self._folder = store / FOLDER

    def get(self, key: str) -> Choice:
        path = self._path(key)
        try:
            choice = Choice(**json.loads(path.read_bytes()))
            if list(map(type, choice)) == [int, int, bool] and 0 <= choice.take < choice.tried:
                return choice
        except FileNotFoundError:
            return Choice()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {reason(error)}") from error
        except (ValueError, TypeError):
            pass
        raise InputError(f"{path} is damaged. Delete it to go back to that sentence's first take")

    def put(self, key: str, choice: Choice) -> None:
        """Another job may have changed it meanwhile, and a take that was asked for there stands."""
        with explained(self._folder):
            self._folder.mkdir(exist_ok=True)
        with ExitStack() as stack:
            with suppress(OSError):  # some file systems have no locks
                stack.enter_context(lock(self._folder / "lock"))
            stored = self.get(key)
            kept = max(choice, stored, key=lambda each: each.take if each.is_asked else -1)
            remove_leftovers(self._path(key))
            write_file(self._path(key), json.dumps(kept._replace(tried=max(stored.tried, choice.tried))._asdict()))

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"
