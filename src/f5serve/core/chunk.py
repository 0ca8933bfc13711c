"""The unit of work that passes from the chunker to a model, in this process or over the wire."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from f5serve.core.options import Options

if TYPE_CHECKING:
    import numpy as np


class Word(NamedTuple):
    """A word as it was written and as it is spoken, each with the spaces and punctuation after it."""

    written: str
    spoken: str


@dataclass(frozen=True)
class Chunk:
    """Text that is spoken in one sequence, as it stands: nothing splits or rewrites it again."""

    # The chunker fills these.
    text: str  # if it is empty, no model is asked, and the chunk is only its silences
    options: Options  # with this chunk's own seed, and its `duration` where the chunker has fixed one
    index: int = 0  # a request is admitted with chunk 0
    seconds: float = 0.0  # of speech as it is heard, estimated
    pause: float = 0.0  # seconds of silence before it
    padding: float = 0.0  # and after it, where the audio so far would be too short for a player to start
    last: bool = True  # known to have no chunk after it
    tempo: float = 1.0  # how many times faster it is heard than the model speaks it
    is_pause_asked: bool = False  # by a tag
    voice: str | None = None  # the stored voice that a tag has changed to
    chapter: int = 0  # of a book, from 0
    words: tuple[Word, ...] = field(default=(), repr=False)  # their spoken forms add up to `text`

    # The stream fills these, as it hands the chunk to a model.
    stream: str = ""  # shared by the chunks of one request, and by no other request
    due_in: float = 0.0  # seconds from now until its audio is needed
    first: bool = False  # it begins a live stream, so a listener is waiting for it in silence
    continues: bool = False  # it is of a live stream that may have more chunks
    trace: Mapping[str, str] = field(default_factory=dict, compare=False)  # the carrier of the span that waits for it
    # Asks a model that can to stream the chunk. It is called in order, from any thread, with each part but the last,
    # and must return at once. The chunk's result still holds all its samples.
    on_part: "Callable[[np.ndarray], None] | None" = field(default=None, compare=False, repr=False)
    held_back: float = 0.0  # seconds of a first chunk that its encoder keeps, so that all after them is due sooner

    @property
    def total_seconds(self) -> float:
        return self.pause + self.seconds + self.padding

    @property
    def written(self) -> str:
        """What it says as its author wrote it, with digits and without the lexicon's respellings."""
        return "".join(word.written for word in self.words).strip()
