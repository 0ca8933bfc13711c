import signal
import sys

import numpy as np
import pytest
import soundfile

from f5serve import InputError, demo
from f5serve.audio.decode import decode
from f5serve.audio.files import SUFFIXES, audio_writer, save_audio
from f5serve.audio.sink import Sink
from tests.support.disk import room_for
from tests.support.tone_triton import tone

SAMPLES, RATE = decode(demo.clip()[0])


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".WAV"])
def test_each_format_reads_back_at_its_length_and_level(suffix, tmp_path):
    path = tmp_path / "new folder" / f"größe{suffix}"
    save_audio(path, SAMPLES, RATE)
    samples, rate = decode(path)
    assert len(samples) / rate == pytest.approx(len(SAMPLES) / RATE, abs=0.06)
    assert samples.std() == pytest.approx(SAMPLES.std(), rel=0.1)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".opus"])
@pytest.mark.parametrize("source", [32_000, 37_000])
def test_a_file_keeps_its_sources_rate_or_the_nearest_above_and_needs_no_pyav(suffix, source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with audio_writer(tmp_path / f"out{suffix}", source) as write:
        for piece in np.array_split(tone(2, source), 3):
            write(piece)
    samples, rate = soundfile.read(tmp_path / f"out{suffix}")
    assert rate == {".opus": 48_000, ".mp3": 44_100 if source == 37_000 else source}.get(suffix, source)
    assert len(samples) == 2 * rate
    assert np.abs(np.fft.rfft(samples[:rate])).argmax() == 440


def test_samples_past_full_scale_are_clipped_not_wrapped(tmp_path):
    save_audio(tmp_path / "loud.wav", np.array([1.5, -1.5, 0.5], np.float32), RATE)
    np.testing.assert_allclose(decode(tmp_path / "loud.wav")[0], [1, -1, 0.5], atol=1e-4)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.wav"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), audio_writer(path, RATE) as write:
        write(SAMPLES)
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("name", "cause"), [("out.txt", "must end in one of .wav"), ("folder.wav", "a folder"), ("file/out.wav", "exists")]
)
def test_a_name_that_cannot_be_written_is_refused_on_entry(name, cause, tmp_path):
    (tmp_path / "folder.wav").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause), audio_writer(tmp_path / name, RATE):
        pytest.fail("entered")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_disk_that_fills_at_any_byte_leaves_the_old_file_and_is_named(suffix, tmp_path):
    path, samples = tmp_path / f"out{suffix}", SAMPLES[: RATE // 2]
    save_audio(path, samples, RATE)
    size = path.stat().st_size
    path.write_bytes(b"old")
    for room in (*range(0, size, size // 8), 20, size - 100, size - 1):
        with pytest.raises(InputError, match=rf"out\{suffix}: the disk is full"), room_for(room):
            save_audio(path, samples, RATE)
        assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
    with room_for(size if SUFFIXES[suffix].sndfile else samples.nbytes):  # the others' speech waits on the disk
        save_audio(path, samples, RATE)
    assert path.stat().st_size == size


def test_ctrl_c_inside_the_encoder_is_not_lost(tmp_path, monkeypatch):
    write = Sink.write

    def interrupted(sink, data):
        signal.raise_signal(signal.SIGINT)
        return write(sink, data)

    monkeypatch.setattr(Sink, "write", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            save_audio(tmp_path / "out.ogg", SAMPLES, RATE)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert list(tmp_path.iterdir()) == []
