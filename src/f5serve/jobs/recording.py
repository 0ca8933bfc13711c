"""Plan one audio file of a job: its chunks, and the key under which each is kept."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference, reference_key
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.jobs.speaker import Speaker
from f5serve.streaming.budgets import sentence_chunks
from f5serve.streaming.chunker import Line, plan_lines
from f5serve.text.pace import Pace

DEFAULT_SEED = 0  # a random one would match nothing that an earlier run had made
MAX_WAV_SECONDS = 2**32 // (2 * SAMPLE_RATE)


@dataclass(frozen=True)
class Recording:
    """What to say, in whose voice, and where to write it."""

    text: str
    reference_audio: Path | bytes
    reference_text: str
    output: Path
    subtitles: Path | None = None


@dataclass(frozen=True)
class Take:
    """One chunk of a recording."""

    recording: Recording
    line: Line
    key: str


@dataclass(frozen=True)
class PreparedClip:
    clip: Clip
    pace: Pace
    key: str


def plan_takes(recording: Recording, options: Options, speaker: Speaker) -> list[Take]:
    """Every chunk has the same seed, since one that followed its position would change with any edit above it."""
    voice = prepare_clip(recording.reference_audio, recording.reference_text)
    options = speaker.defaults.fill(options)
    options = replace(options, priority="bulk", seed=DEFAULT_SEED if options.seed is None else options.seed)
    lines = list(plan_lines(recording.text, voice.pace, options, speaker.reading, sentence_chunks))
    seconds = sum(line.seconds + line.pause for line in lines)
    if seconds > MAX_WAV_SECONDS and recording.output.suffix.lower() == ".wav":
        raise InputError(
            f"The speech would last {seconds / 3600:.0f} hours, and a WAV file holds {MAX_WAV_SECONDS / 3600:.1f}. "
            "Write .flac, .mp3 or .opus"
        )
    return [Take(recording, line, _key(line, voice.key, speaker)) for line in lines]


@lru_cache(maxsize=16)
def prepare_clip(audio: Path | bytes, transcript: str) -> PreparedClip:
    """Only a few are kept, since a manifest may name thousands."""
    samples, rate = decode(audio)
    reference = prepare_reference(samples, rate, transcript)
    key = reference_key(samples, rate, reference.transcript)
    return PreparedClip(Clip(samples, rate, reference.transcript), reference.pace, key)


def _key(line: Line, voice: str, speaker: Speaker) -> str:
    """Of all that decides a chunk's sound. Its text already holds the lexicon, and nearly always the language.

    This is part of the store's format: with any other key, no stored chunk would be found.
    """
    options = line.options
    timing = ("speed", float(options.speed)) if options.duration is None else ("duration", float(options.duration))
    sampling = (options.steps, float(options.cfg_strength), float(options.sway), options.seed)
    parts = [line.text, timing, sampling, voice, speaker.model]
    if speaker.reading.passes_for_chinese(line.text, options.language):
        parts.append("ja")
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
