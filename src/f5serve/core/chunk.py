"""The unit of work that passes from the narrator to a model, in this process or over the wire."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from f5serve.core.options import Options


@dataclass(frozen=True)
class Chunk:
    """Text that is spoken in one sequence, as it stands: nothing splits or rewrites it again."""

    text: str
    options: Options  # with this chunk's own seed, and its `duration` where the narrator has fixed one
    stream: str  # shared by the chunks of one request, and by no other request
    index: int  # a request is admitted with chunk 0, and its later chunks are never refused
    due_in: float  # seconds from submission until its audio is needed
    opening: bool = False  # a listener is waiting in silence for this chunk
    trace: Mapping[str, str] = field(default_factory=dict, compare=False)  # the carrier of the span that waits for it
