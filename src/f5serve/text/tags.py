"""Tags in a text that direct its reading: a pause, or a change of voice."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class VoiceChange:
    name: str


Tag = Pause | VoiceChange
