import io
import os
import re
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from f5serve import InputError, demo
from f5serve.audio import mastering
from f5serve.audio.decode import decode, resample
from f5serve.audio.files import SUFFIXES, audio_writer
from f5serve.audio.mastering import Mastering, parse_bit_rate
from f5serve.audio.tags import Tags
from tests.support.disk import room_for
from tests.support.meter import lufs, true_peak

SPEECH, RATE = decode(demo.clip()[0])


def written(path, samples=SPEECH, tags=None, **settings):
    with audio_writer(path, RATE, Mastering(**settings), tags) as write:
        for piece in np.array_split(samples, 3):
            write(piece)
    return path


def picture(codec):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 32, 48, "rgb24" if codec == "png" else "yuvj420p"
    frame = av.VideoFrame.from_ndarray(np.full((48, 32, 3), 200, np.uint8))
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def chapters(file):
    return [(float(each["start"] * each["time_base"]), each["metadata"]["title"]) for each in file.chapters()]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_decoded_file_has_the_loudness_the_peaks_and_the_timing(suffix, tmp_path, caplog):
    for gain, loudness, asked_rate in [(0.02, -16, 48_000), (3, -30, None), (1, -19, 8_000)]:
        path = written(tmp_path / f"out{suffix}", SPEECH * gain, loudness=loudness, sample_rate=asked_rate)
        samples, rate = decode(path)
        assert rate == (48_000 if suffix == ".opus" else asked_rate or RATE)
        assert lufs(samples, rate) == pytest.approx(loudness, abs=0.5)
        assert true_peak(samples) <= -3
        source = resample(SPEECH, RATE, rate)
        assert abs(correlate(samples, source).argmax() - (len(source) - 1)) <= rate // 4_000
        assert -1 <= len(samples) - len(source) <= (1_024 if suffix in (".m4a", ".m4b") else 6)  # AAC's last frame
    assert (list(tmp_path.iterdir()), caplog.text) == ([path], "")


def test_peaks_that_a_codec_adds_are_found_and_taken_down(tmp_path, monkeypatch):
    monkeypatch.setitem(mastering._HEADROOM, True, 0.2)  # a short file seldom overshoots by more, and a long one does
    samples, rate = decode(written(tmp_path / "out.m4b", loudness=-16, bit_rate=16_000))
    assert true_peak(samples) <= -3 and lufs(samples, rate) == pytest.approx(-16, abs=0.5)
    monkeypatch.setattr(mastering, "_ENCODINGS", 1)
    assert true_peak(decode(written(tmp_path / "out.m4b", loudness=-16, bit_rate=16_000))[0]) > -3


def test_each_voice_is_brought_to_the_loudness(tmp_path):
    with audio_writer(tmp_path / "out.wav", RATE, Mastering(-23)) as write:
        for voice, gain in [(None, 1), ("ann", 0.1), ("ann", 0.1), (None, 1), ("mute", 0)]:
            write(SPEECH * gain, voice)
    *turns, silence = np.split(decode(tmp_path / "out.wav")[0], 5)
    assert [lufs(turn, RATE) for turn in turns] == pytest.approx([-23] * 4, abs=0.3)
    assert not silence.any()


def test_a_loudness_that_cannot_be_met_is_reported_and_the_peaks_still_hold(tmp_path, caplog):
    samples, rate = decode(written(tmp_path / "out.mp3", loudness=-10))
    said = re.search(r"out.mp3 measures (\S+) LUFS .* cannot reach -10 LUFS", caplog.text)
    assert float(said[1]) == pytest.approx(lufs(samples, rate), abs=0.25)
    assert true_peak(samples) <= -3 and -16 < lufs(samples, rate) < -10.5


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".m4b"])
def test_silence_is_left_and_reported_and_a_short_word_is_set(suffix, tmp_path, caplog):
    word = SPEECH[RATE // 2 : RATE * 3 // 4]
    samples, _ = decode(written(tmp_path / f"word{suffix}", word / 10, loudness=-23))
    assert lufs(np.tile(samples, 16), RATE) == pytest.approx(-23, abs=0.5) and not caplog.text
    samples, _ = decode(written(tmp_path / f"none{suffix}", np.zeros(RATE, np.float32), loudness=-23))
    assert len(samples) >= RATE and not samples.any() and "is silent" in caplog.text


@pytest.mark.parametrize(("bit_rate", "asked", "rate"), [(192, 44_100, 44_100), (192, None, 32_000), (48, None, RATE)])
def test_every_frame_of_an_mp3_has_the_bit_rate(bit_rate, asked, rate, tmp_path):
    path = written(tmp_path / "out.mp3", np.pad(SPEECH, RATE), bit_rate=1000 * bit_rate, sample_rate=asked)
    with av.open(path) as file:
        assert file.streams.audio[0].rate == rate
        sizes = {packet.size for packet in file.demux() if packet.size}
    size = (144 if rate >= 32_000 else 72) * 1000 * bit_rate // rate
    assert size in sizes and sizes <= {size, size + 1}


@pytest.mark.parametrize("suffix", [".m4b", ".opus"])
def test_the_other_lossy_formats_average_their_bit_rate(suffix, tmp_path):
    for bit_rate in (32_000, 96_000):
        size = written(tmp_path / f"out{suffix}", bit_rate=bit_rate).stat().st_size
        assert 8 * size * RATE / len(SPEECH) == pytest.approx(bit_rate, rel=0.2)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("a.wav", {"bit_rate": 192_000}, ".wav has no bit rate"),
        ("a.ogg", {"bit_rate": 96_000}, ".ogg has no bit rate"),
        ("a.opus", {"sample_rate": 44_100}, "is one of 8000, 12000, 16000, 24000, 48000, not 44100"),
        ("a.MP3", {"sample_rate": 24_000, "bit_rate": 192_000}, "at 24000 Hz .* 144k, 160k, not 192k"),
        ("a.mp3", {"bit_rate": 100_000}, "96k, 112k, .* not 100k"),
        ("a.m4b", {"sample_rate": 8_000, "bit_rate": 64_000}, "from 16k to 48k, not 64k"),
        ("a.wav", {"loudness": 19}, "from -40.0 to -10.0, not 19"),
        ("a.wav", {"loudness": float("nan")}, "not nan"),
        ("a.wav", {"sample_rate": 44}, "from 8000 to 192000, not 44"),
        ("a.mp3", {"bit_rate": 0}, "from 6000 to 320000, not 0"),
        ("a.aiff", {}, "must end in one of"),
    ],
)
def test_what_a_format_cannot_carry_is_refused_before_any_speech(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        Mastering(**settings).check(Path(name))


def test_a_bit_rate_is_read_as_people_type_it():
    assert {parse_bit_rate(text) for text in ("192k", "192K", "192", "192000", " 192 kbps", "192.0k")} == {192_000}
    for text in ("", "k", "-192k", "192kB", "1e5", "9" * 400, "192,000"):
        with pytest.raises(InputError, match="such as 192k"):
            parse_bit_rate(text)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tags_stay_text_in_every_format(suffix, tmp_path):
    title = '第1章 "Größe" = a;#\\ %s 😀'
    tags = Tags(title, "Ann\0Lee\n\ud800", "A" * 1_000, 12, picture("mjpeg"), [(0, "One"), (1.5, "Two")])
    with av.open(written(tmp_path / f"out{suffix}", SPEECH[: 2 * RATE], tags)) as file:
        found = {name.lower(): text for name, text in (file.metadata | file.streams.audio[0].metadata).items()}
        assert [found[name] for name in ("title", "artist", "album", "track")] == [title, "Ann Lee", "A" * 250, "12"]
        assert len(file.streams.video) == (suffix in (".flac", ".mp3", ".m4a", ".m4b"))
        assert chapters(file) == (tags.chapters if suffix in (".mp3", ".m4a", ".m4b") else [])


@pytest.mark.parametrize("codec", ["mjpeg", "png"])
def test_an_m4b_is_an_audiobook_with_its_cover_and_the_chapters_added_on_the_way(codec, tmp_path):
    path, tags = tmp_path / "book.m4b", Tags("Title", "Author", cover=picture(codec))
    with audio_writer(path, RATE, tags=tags) as write:
        for index in range(300):  # more than the older of its two lists of chapters can hold
            tags.chapters.append((index / 50, f"Глава {index}"))
            write(SPEECH[: RATE // 50])
    with av.open(path) as file:
        assert (file.metadata["major_brand"], file.metadata["media_type"]) == ("M4B ", "2")
        assert (file.streams.audio[0].name, file.streams.audio[0].profile) == ("aac", "LC")
        assert chapters(file) == tags.chapters
        assert bytes(next(file.demux(video=0))) == tags.cover
    assert b"chpl" in path.read_bytes() and b"covr" in path.read_bytes()


def test_chapters_cover_the_file_and_none_is_empty():
    tags = Tags(chapters=[(5, "c"), (1, "a"), (3, "empty"), (3, "b"), (9, "late")])
    assert tags.spans(8) == [(0, 3_000, "a"), (3_000, 5_000, "b"), (5_000, 8_000, "c")]


def test_a_bad_cover_is_left_out_and_reported(tmp_path, caplog):
    for cover in (b"GIF89a", picture("png")[:40], b"\xff\xd8\xff" + bytes(99), picture("png") + bytes(16_000_000)):
        caplog.clear()
        with av.open(written(tmp_path / "out.m4b", SPEECH[:RATE], Tags(cover=cover))) as file:
            assert not file.streams.video and "has no cover" in caplog.text


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3"])
def test_with_no_mastering_and_no_tags_a_file_is_what_libsndfile_writes(suffix, tmp_path):
    container, subtype = SUFFIXES[suffix].sndfile
    soundfile.write(plain := io.BytesIO(), SPEECH, RATE, subtype, format=container)
    assert written(tmp_path / f"out{suffix}").read_bytes() == plain.getvalue()


def test_a_stop_at_any_point_of_the_finishing_leaves_the_old_file(tmp_path):
    path, calls = tmp_path / "out.m4b", []

    def finish(stop_at):
        def check():
            calls.append(None)
            if len(calls) == stop_at:
                raise SystemExit

        calls.clear()
        with audio_writer(path, RATE, Mastering(-23), check=check) as write:
            write(SPEECH[:RATE])

    finish(None)
    path.write_bytes(b"old")
    for stop_at in (1, 2, 3, 4, len(calls)):
        with pytest.raises(SystemExit):
            finish(stop_at)
        assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3"])
def test_a_disk_that_fills_while_the_file_is_encoded_is_named(suffix, tmp_path):
    samples = np.random.default_rng(0).uniform(-0.1, 0.1, RATE // 10).astype(np.float32)
    tags = Tags(cover=picture("png") + bytes(20_000))
    with pytest.raises(InputError, match="the disk is full"), room_for(samples.nbytes):
        written(
            tmp_path / f"out{suffix}", samples, tags, loudness=-23, sample_rate=192_000 if suffix != ".mp3" else None
        )
    assert list(tmp_path.iterdir()) == []


def test_a_killed_writer_leaves_nothing(tmp_path):
    program = """
import os, numpy
from f5serve.audio.files import Mastering, audio_writer
with audio_writer("book.m4b", 24_000, Mastering(-19), check=lambda: os.kill(os.getpid(), 9)) as write:
    write(numpy.ones(24_000))
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (ended.returncode, list(tmp_path.iterdir())) == (-9, [])
