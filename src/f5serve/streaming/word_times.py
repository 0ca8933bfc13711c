"""When each written word of a chunk is heard."""

from itertools import pairwise

import numpy as np

from f5serve.audio.speech import TimedWord
from f5serve.core.chunk import Chunk


def time_words(piece: np.ndarray, chunk: Chunk, rate: int, start: float = 0.0) -> tuple[TimedWord, ...]:
    """The words of `chunk` as written, in order. `piece` is from `join_piece`, and begins at `start` seconds."""
    first = min(round(chunk.pause * rate), len(piece))
    last = max(first, len(piece) - round(chunk.padding * rate))
    texts = [text for word in chunk.words for text in word.written.split()]
    edges = (start + np.linspace(first, last, len(texts) + 1) / rate).tolist()
    return tuple(TimedWord(text, *span) for text, span in zip(texts, pairwise(edges), strict=True))
