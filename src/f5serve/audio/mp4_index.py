"""The index of an MP4 file's AAC frames.

FFmpeg keeps some 70 bytes for each frame until a file is closed, and about as many to read one: 6 MB an hour. So it is
given frames in bundles, and its index of those is then rewritten as that of the frames, which takes 4 bytes for each.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, BinaryIO

import av
import numpy as np

BUNDLE = 256  # frames
_WAY_TO_TABLES = (b"moov", b"trak", b"mdia", b"minf", b"stbl")  # the sound is the first track

Parts = list[bytes | memoryview]


class Mp4Index:
    """Pass all of a stream's packets through `bundled`, close the container, and call `rewrite`."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._config, self._rate = stream, stream.codec_context.extradata, stream.codec_context.rate
        self._sizes = array("I")
        self._durations: list[list[int]] = []  # runs: so many frames, each of so many samples
        self._chunks: list[tuple[int, int]] = []  # where some frames lie together, and how many

    def bundled(self, packets: Iterable[Any]) -> Iterator[Any]:
        packets = iter(packets)
        while frames := list(islice(packets, BUNDLE)):
            for frame in frames:
                self._sizes.append(frame.size)
                if not self._durations or self._durations[-1][1] != frame.duration:
                    self._durations.append([0, frame.duration])
                self._durations[-1][0] += 1
            bundle = av.Packet(b"".join(map(bytes, frames)))
            bundle.stream, bundle.time_base, bundle.is_keyframe = self._stream, frames[0].time_base, True
            bundle.pts, bundle.dts, bundle.duration = frames[0].pts, frames[0].dts, sum(f.duration for f in frames)
            yield bundle

    def rewrite(self, file: BinaryIO) -> None:
        """The index is the file's last box, so nothing else moves."""
        if not self._sizes:
            return
        start = 0
        while True:
            file.seek(start)
            size, kind, large_size = struct.unpack(">I4sQ", file.read(16))
            if kind == _WAY_TO_TABLES[0]:
                break
            start += large_size if size == 1 else size
        file.seek(start)
        parts = self._rewritten(file.read(), _WAY_TO_TABLES)
        file.seek(start)
        file.writelines(parts)
        file.truncate()

    def decoded(self, file: BinaryIO) -> Iterator[tuple[np.ndarray, int]]:
        """As `ffmpeg_blocks` gives the rewritten file: without the first frame, which only primes the decoder."""
        decoder: Any = av.CodecContext.create("aac", "r")
        decoder.extradata = self._config
        sizes, skipped = iter(self._sizes), 1
        for offset, count in self._chunks:
            file.seek(offset)
            while bundle := list(islice(sizes, min(count, BUNDLE))):
                frames = [frame for size in bundle for frame in decoder.decode(av.Packet(file.read(size)))]
                if frames := frames[skipped:]:
                    yield np.concatenate([frame.to_ndarray()[0] for frame in frames])[:, None], self._rate
                count, skipped = count - len(bundle), 0

    def _rewritten(self, data: bytes, way: tuple[bytes, ...]) -> Parts:
        boxes = list(_boxes(data))
        if way:
            index = [kind for kind, _ in boxes].index(way[0])
            changed = {index: self._rewritten(boxes[index][1], way[1:])}
        else:
            tables = self._tables(dict(boxes))
            changed = {index: tables[kind] for index, (kind, _) in enumerate(boxes) if kind in tables}
        parts: Parts = []
        for index, (kind, body) in enumerate(boxes):
            own = changed.get(index, [body])
            parts += [struct.pack(">I4s", 8 + sum(map(len, own)), kind), *own]
        return parts

    def _tables(self, old: dict[bytes, bytes]) -> dict[bytes, Parts]:
        """Of frames, from those of bundles. A table opens with its version and flags, which are 0, and its length."""
        frames = len(self._sizes)
        offsets = np.frombuffer(old[b"co64"][8:], ">u8") if b"co64" in old else np.frombuffer(old[b"stco"][8:], ">u4")
        runs = [*struct.iter_unpack(">3I", old[b"stsc"][8:]), (len(offsets) + 1, 0, 0)]  # from a chunk on, its bundles
        counts = [run[1] * BUNDLE for run, following in pairwise(runs) for _ in range(run[0], following[0])]
        counts[-1] -= sum(counts) - frames
        self._chunks = list(zip(offsets.tolist(), counts, strict=True))
        chunks = [(number, count, 1) for number, count in enumerate(counts, 1)]
        tables: dict[bytes, Parts] = {
            b"stts": [_words(0, len(self._durations)), *(_words(*run) for run in self._durations)],
            b"stsc": [_words(0, len(chunks)), *(_words(*chunk) for chunk in chunks)],
            b"stsz": [_words(0, 0, frames), np.asarray(self._sizes).astype(">u4").data.cast("B")],
        }
        # Every frame is in the one group that says how far back a decoder must start.
        return tables | {b"sbgp": [_words(0), b"roll", _words(1, frames, 1)]}


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start < len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        yield kind, data[start + 8 : start + size]
        start += size


def _words(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)
