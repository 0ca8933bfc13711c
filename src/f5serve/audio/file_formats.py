"""The formats of the files that we write, by suffix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from f5serve.audio.encode import FORMATS
from f5serve.core.errors import InputError


@dataclass(frozen=True)
class FileFormat:
    sndfile: tuple[str, str] | None  # libsndfile's names for its container and codec
    ffmpeg: tuple[str, str] | None = None  # and FFmpeg's
    is_lossy: bool = True
    bit_rates: Mapping[int, Sequence[int]] = field(default_factory=dict)  # by sample rate. If empty, any rate will do
    usual_bit_rate: int = 0
    has_cover: bool = False
    has_chapters: bool = False
    muxer_options: Mapping[str, str] = field(default_factory=dict)
    codec_options: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)


def _mp3_bit_rates(rate: int) -> list[int]:
    """MPEG-1, MPEG-2, and as much of MPEG-2.5 as LAME writes."""
    if rate >= 32_000:
        return [1000 * each for each in (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)]
    return [*range(8_000, 64_001, 8_000), *(range(80_000, 160_001, 16_000) if rate >= 16_000 else ())]


def _mp4(brand: str, **metadata: str) -> FileFormat:
    """A frame of AAC holds at most 6 bits a sample."""
    bit_rates = {rate: range(16_000, 6 * rate // 1000 * 1000 + 1) for rate in FORMATS["aac"].rates}
    return FileFormat(
        None,
        ("mp4", "aac"),
        bit_rates=bit_rates,
        usual_bit_rate=64_000,
        has_cover=True,
        has_chapters=True,
        muxer_options={"brand": brand},
        codec_options=FORMATS["aac"].codec_options,
        metadata=metadata,
    )


SUFFIXES = {
    ".wav": FileFormat(("WAV", "PCM_16"), is_lossy=False),
    ".flac": FileFormat(("FLAC", "PCM_16"), ("flac", "flac"), is_lossy=False, has_cover=True),
    ".mp3": FileFormat(
        ("MP3", "MPEG_LAYER_III"),
        ("mp3", "libmp3lame"),
        bit_rates={rate: _mp3_bit_rates(rate) for rate in FORMATS["mp3"].rates},
        usual_bit_rate=128_000,
        has_cover=True,
        has_chapters=True,
        muxer_options={"id3v2_version": "3"},  # Windows and many car stereos cannot read version 4
    ),
    ".ogg": FileFormat(("OGG", "VORBIS")),  # PyAV's wheels cannot encode mono Vorbis
    ".opus": FileFormat(
        ("OGG", "OPUS"),
        ("ogg", "libopus"),
        bit_rates=dict.fromkeys(FORMATS["opus"].rates, range(6_000, 256_001)),
        usual_bit_rate=48_000,
        codec_options={"vbr": "constrained"},  # or speech takes a quarter more than it is given
    ),
    ".m4b": _mp4("M4B ", media_type="2", genre="Audiobook"),  # 2 is Apple's kind for audiobooks
    ".m4a": _mp4("M4A "),
}


def file_format(path: Path) -> FileFormat:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"Cannot write {path}: its name must end in one of {', '.join(SUFFIXES)}")
    return SUFFIXES[suffix]
