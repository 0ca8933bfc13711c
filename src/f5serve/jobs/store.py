"""Finished chunks on disk, so that a job that is run again makes only what is missing."""

from pathlib import Path

import numpy as np
import soundfile

from f5serve.audio.files import save_audio
from f5serve.core.errors import InputError
from f5serve.core.writing import reason, write_file

VERSION = 1
_MARKER = "chunk-store-version"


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

    def put(self, key: str, samples: np.ndarray) -> None:
        save_audio(self._path(key), samples)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.flac"
