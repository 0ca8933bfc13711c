"""How long a text takes to say in a voice: an estimate for splitting and deadlines, which a family may also use."""

import math
from dataclasses import dataclass
from functools import cached_property

from f5serve.core.clip import Clip
from f5serve.core.limits import MIN_SPEECH_FRAMES
from f5serve.core.options import Options
from f5serve.text.prompt import join_prompt
from f5serve.text.weights import weigh

# A phrase needs time to start and to die away, which a rule of proportion leaves out, but a single word with too
# much time is said twice. So below SHORT_SECONDS, time falls as a square root, and never under SHORTEST_SECONDS.
SHORT_SECONDS = 2.2
SHORTEST_SECONDS = 0.7
ORDINARY_BYTES_A_SECOND = 15.0  # of English, or about 155 words a minute: the pace of a clip without a transcript

_LEAST_CORRECTION = 0.1  # the scripts' weights are no more exact than this
_ACCENTED = 1.1  # bytes a character, above which a phrase after a Vietnamese clip is Vietnamese too


def size(text: str) -> int:
    """Length in UTF-8 bytes, upstream's measure of speech: a Chinese character takes as long as three letters."""
    return len(text.encode())


@dataclass(frozen=True)
class Pace:
    """How fast a reference speaks. Every time is a whole number of the model's frames, since its audio is too."""

    seconds: float  # of the reference
    transcript: str  # if it is empty, the pace is an ordinary one, and sizes are in bytes of English
    frame_rate: float

    @classmethod
    def of(cls, speech: Clip, hop_length: int) -> "Pace":
        """From a clip that `prepare_reference` has trimmed."""
        frame_rate = speech.rate / hop_length
        return cls(len(speech.samples) // hop_length / frame_rate, speech.transcript, frame_rate)

    def size(self, text: str) -> float:
        """How many of the transcript's bytes take as long as `text`. In the transcript's script, that is its bytes."""
        if text.isascii() and self._is_latin:
            return len(text)
        plain, weights = size(text), weigh(text)
        if not self.transcript:
            return sum(weights.values()) or plain
        if not weights or not self._weights or self._shares_script(text, set(weights)):
            return plain
        weighed = sum(weights.values()) * size(self.transcript) / sum(self._weights.values())
        return plain if abs(weighed - plain) < _LEAST_CORRECTION * plain else weighed

    def seconds_for(self, text: str, options: Options) -> float:
        return self._seconds(self.size(text), options)

    def is_upstreams(self, text: str, options: Options) -> bool:
        """Whether `text` takes the time that its bytes alone would give it."""
        return self.seconds_for(text, options) == self._seconds(size(text), options)

    def size_for(self, seconds: float) -> float:
        """The `size` of a text that takes `seconds` at speed 1: the inverse of `seconds_for`, above its floor."""
        return min(seconds, seconds**2 / SHORT_SECONDS) * self.frame_rate / self._frames_per_byte

    def _seconds(self, text_size: float, options: Options) -> float:
        if options.duration is not None:
            frames = round(options.duration * self.frame_rate)
        else:
            plain, rate = self._frames_per_byte * text_size, self.frame_rate
            eased = max(plain, math.sqrt(plain * SHORT_SECONDS * rate), SHORTEST_SECONDS * rate)
            frames = int(eased / (options.speed or 1.0))
        return max(MIN_SPEECH_FRAMES, frames) / self.frame_rate

    def _shares_script(self, text: str, scripts: set[str]) -> bool:
        own = set(self._weights)
        if own == {"vietnamese"} and scripts == {"latin"}:
            return _ACCENTED * len(text) < size(text) < 2 * len(text)
        if "kana" in own & scripts:  # Japanese, whatever its share of kanji
            return own | scripts <= {"kana", "latin"}
        return own == scripts and len(own) == 1

    @cached_property
    def _is_latin(self) -> bool:
        return not self.transcript or set(self._weights) == {"latin"}

    @cached_property
    def _weights(self) -> dict[str, float]:
        return {script: weight for script, weight in weigh(self.transcript).items() if weight}

    @property
    def _frames_per_byte(self) -> float:
        if not self.transcript:
            return self.frame_rate / ORDINARY_BYTES_A_SECOND
        return round(self.seconds * self.frame_rate) / size(join_prompt(self.transcript, ""))
