import io
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from f5serve.audio.encode import FORMATS, Encoder, encode, held_back, output_rate
from f5serve.bench.playtime import Playtime
from f5serve.core.errors import InputError
from tests.gateway.helpers import decoded, seconds
from tests.support.tone_triton import tone

RATE = 24_000
TONE = tone(3.4, RATE)


def in_pieces(samples, format, rate=None, cuts=(20_000, 50_000)):
    encoder = Encoder(format, RATE, rate)
    pieces = [encoder.write(samples[start:end]) for start, end in pairwise([0, *cuts, len(samples)])]
    return [*pieces, encoder.write(samples[:0], last=True)]


@pytest.mark.parametrize("format", FORMATS)
def test_every_rate_keeps_the_length_pitch_and_level(format):
    for rate in FORMATS[format].rates:
        for data in (encode(TONE, RATE, format, rate), b"".join(in_pieces(TONE, format, rate))):
            samples, found = decoded(data, format, rate)
            assert found == (48_000 if format == "opus" else rate)
            # Without a seekable header, mp3 and aac cannot say how much padding their frames of 1,024 or so have.
            padding = 2_304 / rate if format in ("mp3", "aac") else 0.001
            assert 3.399 <= len(samples) / found <= 3.4 + padding
            middle = samples[found : 2 * found]
            assert np.abs(np.fft.rfft(middle)).argmax() == 440
            assert middle.std() == pytest.approx(TONE.std(), rel=0.1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source", [22_050, 24_000, 32_000, 37_000, 96_000])
def test_the_default_rate_is_the_sources_or_the_nearest_above_that_the_format_carries(format, source):
    usual = {37_000: 44_100, 96_000: 48_000}.get(source, source)
    rate = {"mulaw": 8_000, "alaw": 8_000, "opus": 24_000 if source <= 24_000 else 48_000}.get(format, usual)
    assert output_rate(format, source) == rate
    samples, found = decoded(encode(tone(2, source), source, format), format, rate)
    assert found == (48_000 if format == "opus" else rate)
    assert np.abs(np.fft.rfft(samples[found // 2 :][:found])).argmax() == 440


@pytest.mark.parametrize("format", FORMATS)
def test_most_of_a_first_piece_can_be_played_at_once(format):
    first = Encoder(format, RATE).write(TONE[:19_200])
    assert seconds(first, format, output_rate(format, RATE)) >= 0.65


@pytest.mark.parametrize("format", FORMATS)
def test_what_a_stream_cannot_play_yet_is_known_at_every_rate(format):
    random = np.random.default_rng(0)
    for rate in FORMATS[format].rates:
        encoder, playtime = Encoder(format, RATE, rate), Playtime(format, rate)
        pieces = [TONE[:count] for count in random.integers(2_000, 9_000, 40)]
        unplayed = np.cumsum([len(piece) / RATE - playtime.add(encoder.write(piece)) for piece in pieces])
        assert unplayed.max() - 1e-6 <= held_back(format, RATE, rate) < unplayed.max() + 0.25, rate


@pytest.mark.parametrize("format", ["pcm", "wav", "flac"])
def test_lossless_audio_does_not_depend_on_where_it_is_cut(format):
    random = np.random.default_rng(0)
    samples = random.uniform(-1, 1, 30_000).astype(np.float32)
    for _ in range(10):
        cuts = sorted(random.integers(0, len(samples), random.integers(1, 8)))
        found, _ = decoded(b"".join(in_pieces(samples, format, cuts=cuts)), format)
        np.testing.assert_allclose(found, samples, atol=1e-4)


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus"])
def test_a_whole_file_states_its_true_length(format):
    slack = 0.025 if format == "mp3" else 0.001  # PyAV 19's mp3 comes out 22 ms longer
    assert soundfile.info(io.BytesIO(encode(TONE, RATE, format))).duration == pytest.approx(3.4, abs=slack)


@pytest.mark.parametrize("format", FORMATS)
def test_equal_speech_gives_equal_bytes(format):
    assert in_pieces(TONE, format) == in_pieces(TONE, format)


def test_loud_samples_clip_and_do_not_wrap():
    data = encode(np.array([1.5, -1.5, 1.0, 0.0], np.float32), RATE, "pcm")
    assert np.frombuffer(data, "<i2").tolist() == [32_767, -32_767, 32_767, 0]


def test_mulaw_is_g711_at_8_khz():
    assert encode(np.zeros(24_000, np.float32), RATE, "mulaw") == b"\xff" * 8_000
    assert encode(np.array([1, -1], np.float32), RATE, "mulaw", 24_000) == b"\x80\x00"


def test_alaw_is_g711_at_8_khz():
    assert encode(np.zeros(24_000, np.float32), RATE, "alaw") == b"\xd5" * 8_000
    assert encode(np.array([1, -1], np.float32), RATE, "alaw", 24_000) == b"\xaa\x2a"


def test_float_samples_keep_their_precision_and_clip():
    data = encode(np.array([1e-6, -1.5], np.float32), RATE, "f32le")
    assert data == np.array([1e-6, -1], "<f4").tobytes()


@pytest.mark.parametrize(
    ("format", "rate", "message"),
    [("wma", None, "one of mp3, opus"), ("opus", 44_100, "8000, 12000, 16000, 24000, 48000"), ("pcm", 0, "not 0")],
)
def test_a_wrong_format_or_rate_lists_the_right_ones(format, rate, message):
    with pytest.raises(InputError, match=message):
        Encoder(format, RATE, rate)
