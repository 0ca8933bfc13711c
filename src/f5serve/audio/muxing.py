"""Encode a file with FFmpeg, which unlike libsndfile has AAC, exact bit rates, chapters and covers."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from f5serve.audio.decode import ffmpeg_blocks
from f5serve.audio.file_formats import file_format
from f5serve.audio.mp4_index import Mp4Index
from f5serve.audio.sink import Sink
from f5serve.audio.tags import Tags
from f5serve.core.errors import InputError

logger = logging.getLogger(__name__)

Decode = Callable[[BinaryIO], Iterator[tuple[np.ndarray, int]]]

_PICTURES = {b"\xff\xd8\xff": "jpeg_pipe", b"\x89PN": "png_pipe"}
_MAX_COVER_PIXELS = 8_192**2
_MAX_COVER_BYTES = 16_000_000  # FLAC has room for little more


def mux(
    file: BinaryIO,
    path: Path,
    blocks: Iterable[np.ndarray],
    rate: int,
    bit_rate: int | None,
    tags: Tags,
    seconds: float,
) -> Decode:
    """Write what is to become `path` into `file`, and give the way to decode it.

    `blocks` last `seconds`, and a cover has passed `usable_cover`.
    """
    format, sink = file_format(path), Sink(file, path)
    assert format.ffmpeg
    muxer, codec = format.ffmpeg
    chapters = tags.spans(seconds) if format.has_chapters else []
    options = {"fflags": "+bitexact", **format.muxer_options}  # so that equal speech gives equal bytes
    container: Any = av.open(sink, "w", muxer, container_options=options)
    try:
        stream = container.add_stream(codec, rate, options=dict(format.codec_options), layout="mono")
        if format.bit_rates:
            stream.bit_rate = bit_rate or min(format.usual_bit_rate, format.bit_rates[rate][-1])
        else:
            stream.format = "s16"
        with sink.in_use():
            _describe(container, {**format.metadata, **tags.texts()}, chapters, tags.cover)
        index, packets = Mp4Index(stream) if muxer == "mp4" else None, _encoded(stream, blocks, rate)
        for packet in index.bundled(packets) if index else packets:
            with sink.in_use():
                container.mux(packet)
        with sink.in_use():
            container.close()
    finally:
        with suppress(InputError, av.FFmpegError), sink.in_use():  # the first error is the one to report
            container.close()
    if index is None:
        return ffmpeg_blocks
    index.rewrite(file)
    return index.decoded


def _encoded(stream: Any, blocks: Iterable[np.ndarray], rate: int) -> Iterator[Any]:
    position = 0
    for samples in filter(len, blocks):
        frame = av.AudioFrame.from_ndarray(np.clip(samples, -1, 1)[None], format="flt", layout="mono")
        frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), position
        position += len(samples)
        yield from stream.encode(frame)
    yield from stream.encode(None)


def usable_cover(cover: bytes | None, path: Path) -> bytes | None:
    """A book is not lost for the sake of its picture."""
    if not cover or not file_format(path).has_cover:
        return None
    if cover[:3] in _PICTURES and len(cover) <= _MAX_COVER_BYTES:
        with suppress(av.FFmpegError), _open_picture(cover) as picture:
            if next(picture.decode(video=0), None):
                return cover
    logger.warning(
        f"{path} has no cover: the picture is damaged, is not JPEG or PNG, "
        f"or is over {_MAX_COVER_BYTES // 10**6} MB or {_MAX_COVER_PIXELS // 10**6} megapixels"
    )
    return None


def _open_picture(cover: bytes) -> Any:
    picture = av.open(io.BytesIO(cover), "r", _PICTURES[cover[:3]], options={"max_pixels": str(_MAX_COVER_PIXELS)})
    picture.streams.video[0].codec_context.options = {"max_pixels": str(_MAX_COVER_PIXELS)}
    return picture


def _describe(container: Any, texts: dict[str, str], chapters: list[tuple[int, int, str]], cover: bytes | None) -> None:
    """Write the header."""
    container.metadata.update(texts)
    container.set_chapters(
        [
            {"id": index, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for index, (start, end, title) in enumerate(chapters)
        ]
    )
    if cover:
        with _open_picture(cover) as picture:
            packet = av.Packet(cover)
            packet.stream = stream = container.add_stream_from_template(picture.streams.video[0])
        stream.disposition = av.stream.Disposition.attached_pic
        stream.metadata["comment"] = "Cover (front)"
        packet.pts = packet.dts = 0
        container.mux(packet)
    container.start_encoding()
