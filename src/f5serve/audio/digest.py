"""Tell clips apart. A stream sends its clip with every chunk, and hashing it would delay each of them."""

import hashlib
import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from f5serve.core.clip import Clip

KEPT_BYTES, LARGEST_KEPT_BYTES = 32 * 2**20, 4 * 2**20
_ENTRY_BYTES = 1_024  # the objects round a clip, so that tiny clips are bounded too
_GLANCED_SAMPLES = 64


def glance_at(clip: Clip) -> int:
    """Equal for equal clips, and seldom for others. A caller can aim at it, so it must never choose a voice."""
    few = clip.samples[:: max(1, len(clip.samples) // _GLANCED_SAMPLES)]
    return hash((clip.rate, clip.transcript, len(clip.samples), few.tobytes()))


class _Known(NamedTuple):
    heading: bytes
    samples: bytes
    digest: str

    @property
    def nbytes(self) -> int:
        return len(self.heading) + len(self.samples) + _ENTRY_BYTES


class Digests:
    """SHA-256 of clips. It keeps the latest, since comparing every byte takes a tenth of the time. Thread-safe."""

    def __init__(self, max_bytes: int = KEPT_BYTES) -> None:
        self._lock = threading.Lock()
        self._known: LRUCache[int, _Known] = LRUCache(max_bytes, lambda known: known.nbytes)
        self._largest = min(LARGEST_KEPT_BYTES, max_bytes - _ENTRY_BYTES)

    def of(self, clip: Clip) -> str:
        heading = ascii((int(clip.rate), clip.transcript)).encode()
        samples = np.ascontiguousarray(clip.samples, dtype=np.float32).data
        if len(heading) + samples.nbytes > self._largest:
            return _sha256(heading, samples)
        glance, copy = glance_at(clip), samples.tobytes()
        with self._lock:
            known = self._known.get(glance)
        if known is None or (known.heading, known.samples) != (heading, copy):
            known = _Known(heading, copy, _sha256(heading, copy))
            with self._lock:
                self._known[glance] = known
        return known.digest


def _sha256(heading: bytes, samples: bytes | memoryview) -> str:
    digest = hashlib.sha256(heading)
    digest.update(samples)
    return digest.hexdigest()
