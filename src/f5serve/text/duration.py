"""How long a text takes to say. The model fills whatever time it is given, so this sets the pace of speech."""

from dataclasses import dataclass

from f5serve.core.limits import FRAME_RATE, MIN_SPEECH_FRAMES
from f5serve.core.options import Options
from f5serve.text.prompt import join_prompt

# A phrase needs time to start and to die away, which a rule of proportion leaves out. So below SHORT_SECONDS,
# time falls in a straight line to SHORTEST_SECONDS instead of to nothing.
SHORT_SECONDS = 2.2
SHORTEST_SECONDS = 1.0
_SHORT_SLOPE = 1 - SHORTEST_SECONDS / SHORT_SECONDS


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
        return max(frames, SHORTEST_SECONDS * FRAME_RATE + _SHORT_SLOPE * frames)

    def size_for(self, seconds: float) -> float:
        """The size of a text that takes `seconds` at speed 1: the inverse of `frames_for`."""
        seconds = min(seconds, (seconds - SHORTEST_SECONDS) / _SHORT_SLOPE)
        return max(0.0, seconds * FRAME_RATE / self.frames_per_byte)


def speech_frames(pace: Pace, text: str, options: Options) -> int:
    """The frames to generate for one chunk, not counting the reference's."""
    if options.duration is not None:
        return max(MIN_SPEECH_FRAMES, round(options.duration * FRAME_RATE))
    return max(MIN_SPEECH_FRAMES, int(pace.frames_for(text) / options.speed))
