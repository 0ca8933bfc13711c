"""Finished chunks on disk, so that a job that is run again makes only what is missing."""

import hashlib
import json
from pathlib import Path

import numpy as np
import soundfile

from f5serve.audio.files import save_audio
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations
from f5serve.core.options import SOUND
from f5serve.core.writing import reason, write_file
from f5serve.text.normaliser import Normaliser

VERSION = 1
_MARKER = "chunk-store-version"
_UNNAMED = ("steps", "cfg_strength", "sway", "seed")  # version 1 keys hold these by position


def chunk_key(chunk: Chunk, voice: str, model: str, normaliser: Normaliser) -> str:
    """Of all that decides a chunk's sound. Its text already holds the lexicon, and nearly always the language.

    This is part of the store's format: with any other key, no stored chunk would be found. So an option that is
    declared later joins the key only where it is given.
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
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class ChunkStore:
    """A folder of FLAC files, named by key. Each appears whole or not at all, so jobs may share a store."""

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

    def get(self, key: str) -> np.ndarray | None:
        """A chunk's samples, or None if its file is missing or damaged."""
        try:
            with self._path(key).open("rb") as file, soundfile.SoundFile(file) as sound:
                samples = sound.read(dtype="float32")
                return samples if len(samples) == sound.frames else None
        except (OSError, ValueError, soundfile.LibsndfileError):
            return None

    def put(self, key: str, samples: np.ndarray, rate: int) -> None:
        save_audio(self._path(key), samples, rate)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.flac"
