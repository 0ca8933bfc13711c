"""How long a text takes to say. The model fills whatever time it is given, so this sets the pace of speech."""

import math
from dataclasses import dataclass

from f5serve.core.limits import FRAME_RATE, MIN_SPEECH_FRAMES
from f5serve.core.options import Options
from f5serve.text.prompt import join_prompt

# A phrase needs time to start and to die away, which a rule of proportion leaves out, but a single word with too
# much time is said twice. So below SHORT_SECONDS, time falls as a square root, and never under SHORTEST_SECONDS.
SHORT_SECONDS = 2.2
SHORTEST_SECONDS = 0.7


def size(text: str) -> int:
    """Length in UTF-8 bytes, upstream's measure of speech: a Chinese character takes as long as three letters."""
    return len(text.encode())


@dataclass(frozen=True)
class Pace:
    """How fast a reference speaks."""

    frames: int  # its samples, divided by the hop and rounded down
    transcript: str

    @property
    def frames_per_byte(self) -> float:
        return self.frames / size(join_prompt(self.transcript, ""))

    def frames_for(self, text: str) -> float:
        """The frames that `text` takes at speed 1."""
        frames = self.frames_per_byte * size(text)
        return max(frames, math.sqrt(frames * SHORT_SECONDS * FRAME_RATE), SHORTEST_SECONDS * FRAME_RATE)

    def size_for(self, seconds: float) -> float:
        """The size of a text that takes `seconds` at speed 1: the inverse of `frames_for`, above its floor."""
        return min(seconds, seconds**2 / SHORT_SECONDS) * FRAME_RATE / self.frames_per_byte


def speech_frames(pace: Pace, text: str, options: Options) -> int:
    """The frames to generate for one chunk, not counting the reference's."""
    if options.duration is not None:
        return max(MIN_SPEECH_FRAMES, round(options.duration * FRAME_RATE))
    return max(MIN_SPEECH_FRAMES, int(pace.frames_for(text) / options.speed))
