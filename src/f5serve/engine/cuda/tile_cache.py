"""The tiles that were fastest on this GPU, kept on disk. A damaged or read-only cache costs time and nothing else."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
import triton

from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core.errors import InputError
from f5serve.core.settings import cache_dir
from f5serve.core.writing import write_file
from f5serve.engine.cuda.launch import Tile
from f5serve.nn.device import device_name

log = logging.getLogger(__name__)

FORMAT = 1  # it is in the folder's name, so that releases of two formats can share a cache
SOURCES = ("triton_kernels.py", "triton_gemm.py", "launch.py", "portable.py", "tiles.py", "tuning.py")


class TileCache:
    """One file for each GPU, compiler and version of the kernels."""

    def __init__(self, device: torch.device) -> None:
        self._key = {
            "device": device_name(device),
            "kernel compiler": triton.__version__,
            "source": digest_of([file_digest(Path(__file__).with_name(name)) for name in SOURCES]),
        }
        self.path = cache_dir() / f"tiles-v{FORMAT}" / f"{digest_of(sorted(self._key.items()))[:16]}.json"
        self._is_writable = True

    def get(self, name: str, tiles: Sequence[Tile]) -> Tile | None:
        """Only ever one of `tiles`, whatever the file holds."""
        stored = self._read().get(name)
        return next((tile for tile in tiles if tile._asdict() == stored), None)

    def put(self, name: str, tile: Tile) -> None:
        if not self._is_writable:
            return
        try:
            write_file(self.path, json.dumps({"key": self._key, "tiles": self._read() | {name: tile._asdict()}}))
        except InputError as error:
            self._is_writable = False
            log.warning("%s. The kernels' tiles will be timed again at the next start", error)

    def _read(self) -> dict[str, object]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(self.path.read_bytes())
            if record["key"] == self._key:
                return dict(record["tiles"])
        return {}
