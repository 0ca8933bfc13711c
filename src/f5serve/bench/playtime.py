"""How long a mono stream's bytes play for, read from its framing as it arrives. Nothing is decoded."""

import re
from collections.abc import Callable

from f5serve.audio.encode import FORMATS
from f5serve.core.errors import SynthesisError

_WAV_HEADER_BYTES = 44
_OPUS_RATE = 48_000  # at which Ogg counts Opus's samples, whatever the stream's rate
_MP3_KILOBITS = {  # by the samples in a frame, which tell MPEG 1 from its successors
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_FLAC_BLOCKS = (0, 192, 576, 1152, 2304, 4608, 0, 0, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768)
_FLAC_HEADER = re.compile(rb"\xff\xf8.\x08", re.DOTALL)  # of a frame of 16-bit mono
_FLAC_HEADER_BYTES = 10  # enough for its number and its length, and no frame is shorter

Unit = tuple[int, float]  # the bytes and the samples of a frame, a page or a header
_INCOMPLETE: Unit = (0, 0)


class Playtime:
    """Headers, tags and the start of a frame play for no time, so the first result above 0 marks the first audio."""

    def __init__(self, format: str, rate: int) -> None:
        framed = {"mp3": self._mp3, "aac": self._aac, "opus": self._opus, "flac": self._flac, "wav": self._wav}
        self._next_unit: Callable[[bytes, int], Unit] = framed.get(format, self._raw)
        self._format, self._rate = format, rate
        self._sample_bytes = {"PCM_16": 2, "FLOAT": 4}.get(FORMATS[format].subtype, 1)
        self._left = b""
        self._position = 0  # the last page's samples in Ogg, the next frame's number in FLAC

    def add(self, data: bytes) -> float:
        """The seconds of audio that these bytes complete."""
        data, at, samples = self._left + data, 0, 0.0
        while (unit := self._next_unit(data, at))[0] and at + unit[0] <= len(data):
            at, samples = at + unit[0], samples + unit[1]
        self._left = data[at:]
        return samples / self._rate

    def _raw(self, data: bytes, at: int) -> Unit:
        samples = (len(data) - at) // self._sample_bytes
        return samples * self._sample_bytes, samples

    def _wav(self, data: bytes, at: int) -> Unit:
        if len(data) < _WAV_HEADER_BYTES:
            return _INCOMPLETE
        self._expect(data.startswith(b"RIFF"))
        self._next_unit = self._raw
        return _WAV_HEADER_BYTES, 0

    def _mp3(self, data: bytes, at: int) -> Unit:
        if len(head := data[at : at + 10]) < 10:
            return _INCOMPLETE
        if head.startswith(b"ID3"):
            return 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]), 0
        samples, tag_at = (1152, at + 21) if head[1] & 0x08 else (576, at + 13)
        kilobits = _MP3_KILOBITS[samples][head[2] >> 4]
        self._expect(head[0] == 0xFF and head[1] & 0xE6 == 0xE2 and kilobits > 0)
        size = 125 * kilobits * samples // self._rate + (head[2] >> 1 & 1)
        return size, 0 if data.startswith((b"Xing", b"Info"), tag_at) else samples

    def _aac(self, data: bytes, at: int) -> Unit:
        if len(head := data[at : at + 7]) < 7:
            return _INCOMPLETE
        self._expect(head[0] == 0xFF and head[1] & 0xF6 == 0xF0)
        return int.from_bytes(head[3:6], "big") >> 5 & 0x1FFF, 1024 * (1 + (head[6] & 3))

    def _opus(self, data: bytes, at: int) -> Unit:
        if len(head := data[at : at + 27]) < 27:
            return _INCOMPLETE
        self._expect(head.startswith(b"OggS"))
        size = 27 + head[26] + sum(data[at + 27 : at + 27 + head[26]])
        if at + size > len(data):
            return _INCOMPLETE
        before = self._position
        self._position = max(before, int.from_bytes(head[6:14], "little", signed=True))
        return size, (self._position - before) * self._rate / _OPUS_RATE

    def _flac(self, data: bytes, at: int) -> Unit:
        """A frame does not state its size, so it counts from its header, which is known by the number in it."""
        last = len(data) - _FLAC_HEADER_BYTES
        found = _FLAC_HEADER.search(data, at)
        if not found or found.start() > last:
            return max(0, last - at), 0
        number, code = chr(self._position).encode(errors="surrogatepass"), data[found.start() + 2] >> 4
        if not data.startswith(number, found.end()):
            return found.start() + 1 - at, 0
        self._position += 1
        end = found.end() + len(number)
        return end - at, _FLAC_BLOCKS[code] or 1 + int.from_bytes(data[end : end + code - 5], "big")

    def _expect(self, is_framed: bool) -> None:
        if not is_framed:
            raise SynthesisError(f"The reply is not a stream of {self._format}")
