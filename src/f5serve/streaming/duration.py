"""Make planned chunks, and the pauses between them, last a given time exactly."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.options import MIN_DURATION, OPTIONS
from f5serve.streaming.budgets import FIRST_CHUNK_SECONDS
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace
from f5serve.text.prompt import join_prompt

_SLOWEST = min(OPTIONS["speed"].within or ())  # speech is stretched no further, and silence follows it
_MOST_SILENCE = 3.0  # times a chunk's speech, where the two together are longer than a sequence may be


def free_seconds(chunks: Sequence[Chunk], duration: float) -> tuple[float, float]:
    """The time that the chunks take and the time that they are given, both without pause tags, which never change."""
    asked = sum(chunk.pause for chunk in chunks if chunk.is_pause_asked)
    if asked >= duration:
        raise InputError(f"a duration of {duration:g} s is too short for this text: its pause tags take {asked:g} s")
    return sum(chunk.seconds + chunk.pause for chunk in chunks) - asked, duration - asked


def fill(chunks: Sequence[Chunk], duration: float, pace_of: Callable[[Chunk], Pace], info: ModelInfo) -> list[Chunk]:
    """The chunks share a speed. A chunk's pause is all the silence before it, as the planner has it."""
    planned, wanted = free_seconds(chunks, duration)
    needed, rate = wanted / planned, info.frame_rate
    scale = min(needed, next(_speed(chunk) for chunk in chunks if chunk.text) / _SLOWEST)
    timed, owed = list[Chunk](), 0.0
    for chunk in chunks:
        chunk = replace(chunk, pause=chunk.pause * (1 if chunk.is_pause_asked else scale), padding=0.0)
        if chunk.text:
            if needed > (1 + _MOST_SILENCE) * scale:
                check_room(round(chunk.seconds * needed * rate), duration, pace_of(chunk), info)
            owed += chunk.seconds * scale * rate + (0 if chunk.last else info.lost_frames)
            frames = round(owed)
            owed -= frames
            _check_enough(frames, chunk, duration, pace_of(chunk), info)
            chunk = _lasting(frames, chunk, scale, info)
        timed.append(chunk)
    # The spare silence comes in pieces, since each is held in memory whole.
    for spare in range(round((needed - scale) * planned * rate + owed), 0, -info.max_frames):
        silence = Chunk("", timed[-1].options, len(timed), pause=min(spare, info.max_frames) / rate)
        timed[-1:] = [replace(timed[-1], last=False), silence]
    if timed[1:]:
        lacking = max(0.0, FIRST_CHUNK_SECONDS[0] - timed[0].total_seconds)
        timed[0] = replace(timed[0], padding=min(timed[1].pause, lacking))
    return timed


def check_room(frames: int, duration: float, pace: Pace, info: ModelInfo) -> None:
    rate, limit = info.frame_rate, info.max_frames
    if (total := round(pace.seconds * rate) + frames) > limit:
        raise InputError(
            f"a duration of {duration:g} s is too long for so little text: one chunk and the reference would "
            f"take {total:,} frames, and the limit is {limit:,} ({limit / rate:.1f} s)"
        )


def _speed(chunk: Chunk) -> float:
    """As it is heard."""
    return (chunk.options.speed or 1.0) * chunk.tempo


def _lasting(frames: int, chunk: Chunk, scale: float, info: ModelInfo) -> Chunk:
    """`frames` are `scale` times what was planned. The model makes as many as are natural to it."""
    rate, lost, planned_speed = info.frame_rate, info.lost_frames, _speed(chunk)
    speed = planned_speed / scale
    own = info.model_speed(speed)
    made = frames if own == speed else round(chunk.seconds * rate * planned_speed / own)
    options = replace(chunk.options, duration=max(made / rate, MIN_DURATION))
    return replace(chunk, options=options, seconds=frames / rate, tempo=(made - lost) / (frames - lost))


def _check_enough(frames: int, chunk: Chunk, duration: float, pace: Pace, info: ModelInfo) -> None:
    rate = info.frame_rate
    characters = len(join_prompt(pace.transcript, chunk.text))
    if characters >= round(pace.seconds * rate) + frames or frames < int(MIN_DURATION * rate):
        raise InputError(
            f"a duration of {duration:g} s is too short for this text: "
            f"the limit is {rate:.0f} characters a second, and {MIN_DURATION} s a chunk"
        )
