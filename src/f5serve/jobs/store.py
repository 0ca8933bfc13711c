"""Finished chunks on disk, so that a job that is run again makes only what is missing."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from f5serve.audio.files import save_audio
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations
from f5serve.core.options import MIN_DURATION, SOUND
from f5serve.core.pruning import Item, leftovers, listing
from f5serve.core.settings import cache_dir
from f5serve.core.writing import reason, remove_leftovers, write_file
from f5serve.jobs import takes
from f5serve.text.normaliser import Normaliser

VERSION = 1
_MARKER = "chunk-store-version"
_AUDIO, _HEARD = ".flac", ".heard-v1.json"  # after a key
_SHARD, _KEY = re.compile("[0-9a-f]{2}"), re.compile("[0-9a-f]{64}")
_UNNAMED = ("steps", "cfg_strength", "sway", "seed")  # version 1 keys hold these by position
_KEPT_SPEEDS = (0.95, 1.25)  # at which the first release's chunks, which it never stretched, are still used


def chunk_key(chunk: Chunk, voice: str, model: str, normaliser: Normaliser, pacing: object = None) -> str:
    """Of all that decides a chunk's sound. Its text already holds the lexicon, and nearly always the language.

    This is part of the store's format: with any other key, no stored chunk would be found. So an option that is
    declared later joins the key only where it is given, and `pacing` only where the first release gave the chunk
    another time, or trimmed its clip otherwise.
    """
    options = chunk.options
    timing = ("duration", float(options.duration)) if options.duration else ("speed", float(options.speed or 1))
    sound = {
        name: float(value) if declared.type is float else value
        for name, declared in declarations(options, SOUND).items()
        if (value := getattr(options, name)) != declared.default
    }
    parts: list[object] = [chunk.text, timing, [sound.pop(name, None) for name in _UNNAMED], voice, model]
    if normaliser.passes_for_chinese(chunk.text, options.language):
        parts.append("ja")
    if sound:
        parts.append(sound)
    if pacing is not None:
        parts.append(["pacing", pacing])
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def unstretched(chunk: Chunk) -> Chunk | None:
    """A mildly stretched chunk as the first release made it, with the model asked for the speed that is heard."""
    speed = round((chunk.options.speed or 1) * chunk.tempo, 12)
    if chunk.tempo == 1 or not _KEPT_SPEEDS[0] <= speed <= _KEPT_SPEEDS[1]:
        return None
    options = replace(chunk.options, speed=speed, duration=chunk.options.duration and max(chunk.seconds, MIN_DURATION))
    return replace(chunk, options=options, tempo=1.0)


def default_store() -> Path:
    return cache_dir() / "chunks"


class ChunkStore:
    """A folder of FLAC files, named by key. Each appears whole or not at all, so jobs may share a store.

    A file's time of modification is that of its last use. Any of them may be pruned at any moment.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        marker = folder / _MARKER
        try:
            folder.mkdir(parents=True, exist_ok=True)
            version = marker.read_text(encoding="ascii", errors="replace").strip() if marker.exists() else ""
            if not version:
                write_file(marker, f"{VERSION}\n")
        except OSError as error:
            raise InputError(f"Cannot keep finished chunks in {folder}: {reason(error)}") from error
        if version not in ("", str(VERSION)):
            raise InputError(
                f"{folder} is a chunk store of version {version:.20}, and this f5serve reads version {VERSION}. "
                "Upgrade f5serve, or give another --chunk-store"
            )

    def __contains__(self, key: str) -> bool:
        return os.path.isfile(self._path(key))  # noqa: PTH113 (Path.is_file raises where it may not look)

    def get(self, key: str) -> np.ndarray | None:
        """A chunk's samples, or None if its file is missing or damaged."""
        try:
            with self._path(key).open("rb") as file, soundfile.SoundFile(file) as sound:
                samples = sound.read(dtype="float32")
                with suppress(OSError):  # the store may be read-only
                    os.utime(self._path(key))
                return samples if len(samples) == sound.frames else None
        except (OSError, ValueError, soundfile.LibsndfileError):
            return None

    def put(self, key: str, samples: np.ndarray, rate: int) -> None:
        remove_leftovers(self._path(key))
        save_audio(self._path(key), samples, rate)

    def heard(self, key: str, samples: np.ndarray, listener: str) -> str | None:
        """What `listener` has heard in these very samples. A chunk that is made again on a GPU may differ."""
        text = self._transcripts(key, samples).get(listener)
        return text if isinstance(text, str) else None

    def was_heard(self, key: str, listener: str) -> bool:
        """Good for an estimate: the samples are not read."""
        return listener in self._transcripts(key, None)

    def put_heard(self, key: str, samples: np.ndarray, listener: str, text: str) -> None:
        record = {"audio": _digest(samples), "heard": self._transcripts(key, samples) | {listener: text}}
        remove_leftovers(self._path(key, _HEARD))
        write_file(self._path(key, _HEARD), json.dumps(record))

    def _transcripts(self, key: str, samples: np.ndarray | None) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self._path(key, _HEARD).read_bytes())
            if samples is None or record["audio"] == _digest(samples):
                return dict(record["heard"])
        return {}

    def _path(self, key: str, suffix: str = _AUDIO) -> Path:
        return self.folder / key[:2] / f"{key}{suffix}"


def _digest(samples: np.ndarray) -> str:
    return hashlib.sha256(samples.tobytes()).hexdigest()


def prunable_chunks(folder: Path) -> Iterator[Item]:
    """Each take with its transcripts. The choices among takes stay, so a job makes the same takes again."""
    files, folders = listing(folder)
    if _MARKER not in files:
        if not folders and all(name.endswith(".part") for name in files) and folder.is_dir():
            return  # no job has used it yet
        raise InputError(f"{folder} is not a chunk store: it has no file {_MARKER}")
    ChunkStore(folder)  # which refuses a later version
    yield from leftovers(folder, files)
    if takes.FOLDER in folders:
        for name in filter(_SHARD.fullmatch, listing(folder / takes.FOLDER)[1]):
            yield from leftovers(shard := folder / takes.FOLDER / name, listing(shard)[0])
    for name in filter(_SHARD.fullmatch, folders):
        files, _ = listing(shard := folder / name)
        yield from leftovers(shard, files)
        for key in {each[:64] for each in files if each.startswith(name) and _KEY.match(each)}:
            if ours := [key + suffix for suffix in (_AUDIO, _HEARD) if key + suffix in files]:
                size = sum(files[each].st_size for each in ours)
                yield Item(shard / ours[0], size, files[ours[0]].st_mtime, _remove_chunk, _claim_chunk)


def _claim_chunk(chunk: Item) -> AbstractContextManager[object]:
    """No lock is needed: a job reads a chunk whole, or misses it and makes it again."""
    if chunk.path.lstat().st_mtime != chunk.used:
        raise BlockingIOError
    return nullcontext()


def _remove_chunk(path: Path) -> None:
    path.unlink()
    path.with_name(path.name[:64] + _HEARD).unlink(missing_ok=True)
