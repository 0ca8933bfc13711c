import io
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve import InputError, demo
from f5serve.audio.decode import as_mono, decode, resample
from f5serve.core.clip import Clip
from f5serve.streaming.model_info import F5_TTS

CLIP, TRANSCRIPT = demo.clip()
SAMPLES, RATE = soundfile.read(CLIP, dtype="float32")


def by_sndfile(rate, container="WAV", subtype="PCM_16", channels=1, samples=SAMPLES):
    file = io.BytesIO()
    data = np.repeat(resample(samples, RATE, rate)[:, None], channels, axis=1)
    soundfile.write(file, data, rate, subtype, format=container)
    return file.getvalue()


def by_ffmpeg(container, codec, rate=48_000, layout="stereo", options=None, samples=SAMPLES):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = RATE
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def with_wav_sizes(size):
    """As a recorder that writes to a pipe leaves the header."""
    data = bytearray(by_sndfile(RATE))
    data[4:8] = data[40:44] = struct.pack("<I", size)
    return bytes(data)


FORMS = {
    **{f"{rate} Hz": lambda rate=rate: by_sndfile(rate) for rate in (8_000, 16_000, 24_000, 44_100, 48_000)},
    **{kind: lambda kind=kind: by_sndfile(RATE, subtype=kind) for kind in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT")},
    "stereo": lambda: by_sndfile(44_100, channels=2),
    "mu-law": lambda: by_sndfile(8_000, subtype="ULAW"),
    "wav of size 0": lambda: with_wav_sizes(0),
    "wav of size -1": lambda: with_wav_sizes(0xFFFFFFFF),
    "aiff": lambda: by_sndfile(44_100, "AIFF"),
    "flac": lambda: by_sndfile(48_000, "FLAC", "PCM_24"),
    "vorbis": lambda: by_sndfile(RATE, "OGG", "VORBIS"),
    "mp3": lambda: by_ffmpeg("mp3", "libmp3lame", 44_100),
    "m4a": lambda: by_ffmpeg("ipod", "aac", RATE, "mono"),
    "fragmented mp4": lambda: by_ffmpeg("mp4", "aac", RATE, "mono", {"movflags": "frag_keyframe+empty_moov"}),
    "opus": lambda: by_ffmpeg("ogg", "libopus"),
    "live webm": lambda: by_ffmpeg("webm", "libopus", options={"live": "1"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_clip_gives_the_same_pace(form):
    samples, rate = decode(FORMS[form]())
    assert (samples.dtype, samples.ndim) == (np.float32, 1)
    assert len(samples) / rate == pytest.approx(len(SAMPLES) / RATE, rel=0.02)
    plain = F5_TTS.pace(Clip(SAMPLES, RATE, TRANSCRIPT))
    assert F5_TTS.pace(Clip(samples, rate, TRANSCRIPT)).seconds == pytest.approx(plain.seconds, rel=0.02)


def test_a_file_is_read_by_its_content_whatever_its_name(tmp_path):
    path = tmp_path / "größe: 1.raw"
    path.write_bytes(by_sndfile(RATE, "FLAC"))
    samples, rate = decode(path)
    assert rate == RATE
    np.testing.assert_allclose(samples, SAMPLES, atol=1e-4)


def test_tags_that_are_not_utf_8_do_not_matter():
    data = FORMS["m4a"]()
    assert b"Lavf" in data
    np.testing.assert_array_equal(decode(data.replace(b"Lavf", b"Caf\xe9"))[0], decode(data)[0])


def test_channels_are_averaged():
    file = io.BytesIO()
    soundfile.write(file, np.stack([SAMPLES, np.zeros_like(SAMPLES)], axis=1), RATE, "FLOAT", format="WAV")
    np.testing.assert_array_equal(decode(file.getvalue())[0], SAMPLES / 2)


@pytest.mark.parametrize("gain", [-1, -0.98, -0.5])
@pytest.mark.parametrize("container", ["WAV", "CAF"])  # one for each decoder
def test_of_channels_that_cancel_the_louder_is_used(container, gain):
    file, channels = io.BytesIO(), np.stack([gain * SAMPLES, SAMPLES], axis=1)
    soundfile.write(file, channels, RATE, "FLOAT", format=container)
    for mono in (decode(file.getvalue())[0], as_mono(channels), as_mono(channels.T)):
        np.testing.assert_array_equal(np.abs(mono), np.abs(SAMPLES))


@pytest.mark.parametrize("other", [SAMPLES[::-1], np.roll(SAMPLES, 5), SAMPLES - 0.5], ids=["unlike", "late", "offset"])
def test_channels_that_merely_differ_are_averaged(other):
    np.testing.assert_array_equal(as_mono([SAMPLES, other]), (SAMPLES + other) / 2)


@pytest.mark.parametrize("form", ["flac", "live webm"])
def test_reading_stops_at_the_length_limit(form):
    with pytest.raises(InputError, match="longer than the limit of 2 s"):
        decode(FORMS[form](), max_seconds=2)


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\nother.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_never_opens_the_file_it_names(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(FORMS["mp3"]())
    (tmp_path / "list.m3u8").write_text(script)
    with av.open("list.m3u8") as unconfined:
        assert next(unconfined.decode(audio=0)).samples
    for source in (script.encode(), "list.m3u8"):
        with pytest.raises(InputError, match="cannot be read"):
            decode(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "cannot be read"),
        (by_sndfile(RATE, samples=SAMPLES[:0]), "holds no sound"),
        (by_sndfile(4_000), "sample rate must be .* 8000"),
        ("missing.wav", "missing.wav: No such file"),
        (".", "Is a directory"),
    ],
    ids=["empty", "html", "header only", "low rate", "missing", "folder"],
)
def test_what_is_not_sound_is_refused_with_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        decode(source)


SHORT = SAMPLES[2_000:6_000]
INTACT = [
    by_sndfile(RATE, samples=SHORT),
    by_sndfile(RATE, "FLAC", samples=SHORT),
    by_ffmpeg("ipod", "aac", samples=SHORT),
    by_ffmpeg("mp3", "libmp3lame", samples=SHORT),
    by_ffmpeg("webm", "libopus", samples=SHORT),
]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.sampled_from(range(len(INTACT))), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_a_damaged_file_gives_sound_or_an_input_error(which, where, junk, cut):
    data = INTACT[which]
    at = int(where**3 * len(data))  # mostly in the header
    try:
        samples, rate = decode(data[:at] + junk + (b"" if cut else data[at + len(junk) :]), max_seconds=5)
    except InputError:
        return
    assert 0 < len(samples) <= 5 * rate


@pytest.mark.parametrize(
    "given_as",
    [
        SAMPLES.astype(np.float64),
        SAMPLES.tolist(),
        SAMPLES[None],
        np.stack([SAMPLES, SAMPLES], axis=1),
        (SAMPLES * 32_768).astype(np.int16),
    ],
    ids=["float64", "list", "channels first", "channels last", "int16"],
)
def test_arrays_from_other_libraries_become_mono_float32(given_as):
    samples = as_mono(given_as)
    assert samples.dtype == np.float32
    np.testing.assert_array_equal(samples, SAMPLES)


@pytest.mark.parametrize("given_as", ["words", [[1.0], [1.0, 2.0]], np.zeros((2, 2, 2)), None])
def test_other_arrays_are_refused(given_as):
    with pytest.raises(InputError, match="The samples must be"):
        as_mono(given_as)
