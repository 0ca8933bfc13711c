"""Turn speech into the bytes of an audio format, piece by piece or all at once."""

import io
import struct
import weakref
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import soundfile

from f5serve.audio.decode import resampler
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.core.fields import check_choice


@dataclass(frozen=True)
class Format:
    media_type: str
    muxer: str | None = None  # None for the formats that need no FFmpeg
    codec: str = ""
    bit_rate: int | None = None
    muxer_options: dict[str, str] = field(default_factory=dict)
    codec_options: dict[str, str] = field(default_factory=dict)
    rates: tuple[int, ...] = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
    default_rate: int | None = None  # where it is not the source's
    subtype: str = "PCM_16"  # of its samples, as libsndfile names it, where it has no muxer
    held: int = 0  # the most samples that its codec holds back, at rates up to `_LONGER_FRAMES_RATE`

    def bytes_a_second(self, rate: int) -> int:
        """At most, near enough."""
        return self.bit_rate // 8 if self.bit_rate else (4 if self.subtype == "FLOAT" else 2) * rate


FORMATS = {
    # LAME's default noise shaping takes most of its time, and speech has bits to spare at this rate.
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", 64_000, codec_options={"compression_level": "7"}, held=2_400),
    # Ogg holds back a second of audio to fill a page, unless told to close one every 20 ms.
    # Opus takes three times as long at its default complexity.
    "opus": Format(
        "audio/ogg",
        "ogg",
        "libopus",
        48_000,
        {"page_duration": "20000"},
        {"compression_level": "5"},
        rates=(8_000, 12_000, 16_000, 24_000, 48_000),
        held=1_200,
    ),
    "aac": Format("audio/aac", "adts", "aac", 64_000, codec_options={"aac_coder": "fast"}, held=2_048),
    "flac": Format("audio/flac", "flac", "flac", held=2_304),
    "wav": Format("audio/wav"),
    "pcm": Format("audio/pcm"),
    "f32le": Format("application/octet-stream", subtype="FLOAT"),
    "mulaw": Format("audio/PCMU", default_rate=8_000, subtype="ULAW"),
    "alaw": Format("audio/PCMA", default_rate=8_000, subtype="ALAW"),
}
_UNKNOWN_SIZE = 0xFFFFFFFF
_LONGER_FRAMES_RATE = 24_000  # above which codecs put more samples in a frame
_RESAMPLER_SECONDS = 0.08  # the most that it holds back


def check_output(format: str, rate: int | None) -> None:
    check_choice("response_format", format, tuple(FORMATS))
    if rate is not None and rate not in (rates := FORMATS[format].rates):
        raise InputError(f"sample_rate for {format} must be one of {', '.join(map(str, rates))}, not {rate!r:.40}")


def output_rate(format: str, source_rate: int, rate: int | None = None) -> int:
    """`rate` if the format can carry it. By default it is the source's, or the nearest above it that the format has."""
    check_output(format, rate)
    rates = FORMATS[format].rates
    return rate or FORMATS[format].default_rate or next((each for each in rates if each >= source_rate), rates[-1])


def held_back(format: str, source_rate: int, rate: int) -> float:
    """At most so many seconds at the end of a stream's audio so far cannot be played until more follows."""
    return FORMATS[format].held / min(rate, _LONGER_FRAMES_RATE) + (rate != source_rate) * _RESAMPLER_SECONDS


def encode(samples: np.ndarray, source_rate: int, format: str, rate: int | None = None) -> bytes:
    """A whole file, whose header states its true length."""
    return Encoder(format, source_rate, rate, streamed=False).write(samples, last=True)


class Encoder:
    """One mono stream. Any thread may call it, but only one at a time.

    Unless it is `streamed`, all its bytes come from the last call, since the header must state their length.
    """

    def __init__(
        self, format: str, source_rate: int, rate: int | None = None, *, streamed: bool = True, volume: float = 1.0
    ) -> None:
        self.rate = output_rate(format, source_rate, rate)
        self._format = format
        self._streamed = streamed
        self._volume = volume
        self._sink = _Pipe() if streamed else io.BytesIO()
        self._resample = resampler(source_rate, self.rate)
        self._muxer = _Muxer(self._sink, FORMATS[format], self.rate) if FORMATS[format].muxer else None
        if format == "wav":
            self._sink.write(_wav_header(self.rate, None))

    def write(self, samples: np.ndarray, *, last: bool = False) -> bytes:
        """The bytes that are ready once `samples` are added. Codecs hold some back until the `last` call."""
        samples = np.clip(self._resample(samples, last) * self._volume, -1, 1)
        if self._muxer:
            self._muxer.write(_pcm(samples), last)
        else:
            self._sink.write(_raw(samples, FORMATS[self._format].subtype, self.rate))
        if not (self._streamed or last):
            return b""
        if self._format == "wav" and not self._streamed:
            size = self._sink.tell()
            self._sink.seek(0)
            self._sink.write(_wav_header(self.rate, size))
        ready = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        return ready


def _pcm(samples: np.ndarray) -> np.ndarray:
    return np.rint(samples * 32_767).astype("<i2")


def _raw(samples: np.ndarray, subtype: str, rate: int) -> bytes:
    if subtype in ("PCM_16", "FLOAT"):
        return (_pcm(samples) if subtype == "PCM_16" else samples.astype("<f4")).tobytes()
    file = io.BytesIO()
    soundfile.write(file, _pcm(samples), rate, format="RAW", subtype=subtype)
    return file.getvalue()


def _wav_header(rate: int, file_bytes: int | None) -> bytes:
    """For 16-bit mono. Players take the largest size to mean "until the stream ends"."""
    riff, data = (_UNKNOWN_SIZE, _UNKNOWN_SIZE) if file_bytes is None else (file_bytes - 8, file_bytes - 44)
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", riff, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", data)


class _Pipe(io.BytesIO):
    """Tells FFmpeg that it cannot go back to amend what has already been sent."""

    def seekable(self) -> bool:
        return False


class _Muxer:
    def __init__(self, sink: io.BytesIO, format: Format, rate: int) -> None:
        with needs_extra("gateway", f"Encoding {format.media_type}"):
            import av

        self._new_frame = av.AudioFrame.from_ndarray
        # Without bitexact, Ogg draws a random serial number, and equal speech gives unequal bytes.
        options = {"fflags": "+bitexact", **(format.muxer_options if not sink.seekable() else {})}
        container: Any = av.open(sink, "w", format.muxer, container_options=options)
        self._container = container
        # PyAV's objects refer to each other, so a stream that is given up would keep megabytes until a full collection.
        self._close = weakref.finalize(self, container.close)
        self._stream = container.add_stream(format.codec, rate, options=format.codec_options, layout="mono")
        self._stream.codec_context.thread_count = 1
        if format.bit_rate:
            self._stream.codec_context.bit_rate = min(format.bit_rate, 4 * rate)
        container.start_encoding()  # or the first audio would wait for the codec to build its tables
        self._rate = rate
        self._position = 0

    def write(self, pcm: np.ndarray, last: bool) -> None:
        if len(pcm):
            frame = self._new_frame(pcm[None], format="s16", layout="mono")
            frame.sample_rate, frame.time_base, frame.pts = self._rate, Fraction(1, self._rate), self._position
            self._position += len(pcm)
            self._container.mux(self._stream.encode(frame))
        if last:
            self._container.mux(self._stream.encode(None))
            self._close()
