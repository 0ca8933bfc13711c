import io

import av
import numpy as np
import pytest

from f5serve.audio.encode import FORMATS, Encoder, encode
from f5serve.bench.playtime import Playtime
from f5serve.core.errors import SynthesisError

RATE = 24_000
SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, round(1.37 * RATE)).astype(np.float32)
FRAMED = ("mp3", "aac", "opus", "flac")


def packets(data):
    """As FFmpeg finds them: each one's end in `data`, and its seconds."""
    with av.open(io.BytesIO(data)) as container:
        return [
            (each.pos + each.size, float(each.duration * each.time_base)) for each in container.demux() if each.size
        ]


@pytest.mark.parametrize("step", [7, 10**6])
@pytest.mark.parametrize(
    ("format", "rate"), [*((name, None) for name in FORMATS), ("mp3", 8_000), ("mp3", 44_100), ("flac", 11_025)]
)
def test_a_stream_plays_for_as_long_as_it_decodes_however_it_is_cut(format, rate, step):
    encoder = Encoder(format, RATE, rate)
    data, playtime = encoder.write(SOUND, last=True), Playtime(format, encoder.rate)
    seconds = sum(playtime.add(data[start : start + step]) for start in range(0, len(data), step))
    expected = sum(length for _, length in packets(data)) if format in FRAMED else len(SOUND) / RATE
    assert seconds == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("data", [Encoder("mp3", RATE).write(SOUND), encode(SOUND, RATE, "mp3")], ids=["live", "whole"])
def test_the_first_audio_of_mp3_is_its_first_whole_frame_of_sound(data):
    (end, seconds), playtime = packets(data)[0], Playtime("mp3", RATE)
    assert data.startswith(b"ID3")
    assert playtime.add(data[: end - 1]) == 0
    assert playtime.add(data[end - 1 : end]) == pytest.approx(seconds)


@pytest.mark.parametrize("format", ["wav", "opus", "flac"])
def test_a_header_alone_is_no_audio(format):
    header = Encoder(format, RATE).write(SOUND[:0], last=format != "opus")
    assert header
    assert Playtime(format, RATE).add(header) == 0


@pytest.mark.parametrize("format", ["mp3", "aac", "opus", "wav"])
def test_other_bytes_are_an_error(format):
    with pytest.raises(SynthesisError, match=f"not a stream of {format}"):
        Playtime(format, RATE).add(b"<html>" * 20)
