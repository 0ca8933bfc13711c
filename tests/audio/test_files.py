import numpy as np
import pytest

from f5serve import InputError, demo
from f5serve.audio.decode import decode
from f5serve.audio.files import FORMATS, audio_writer, save_audio

SAMPLES, RATE = decode(demo.clip()[0])


@pytest.mark.parametrize("suffix", [*FORMATS, ".WAV"])
def test_each_format_reads_back_at_its_length_and_level(suffix, tmp_path):
    path = tmp_path / "new folder" / f"größe{suffix}"
    save_audio(path, SAMPLES)
    samples, rate = decode(path)
    assert len(samples) / rate == pytest.approx(len(SAMPLES) / RATE, abs=0.06)
    assert samples.std() == pytest.approx(SAMPLES.std(), rel=0.1)
    assert list(path.parent.iterdir()) == [path]


def test_samples_past_full_scale_are_clipped_not_wrapped(tmp_path):
    save_audio(tmp_path / "loud.wav", np.array([1.5, -1.5, 0.5], np.float32))
    np.testing.assert_allclose(decode(tmp_path / "loud.wav")[0], [1, -1, 0.5], atol=1e-4)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.wav"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), audio_writer(path) as write:
        write(SAMPLES)
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("name", "cause"), [("out.txt", "must end in one of .wav"), ("folder.wav", "a folder"), ("file/out.wav", "exists")]
)
def test_a_name_that_cannot_be_written_is_refused_on_entry(name, cause, tmp_path):
    (tmp_path / "folder.wav").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause), audio_writer(tmp_path / name):
        pytest.fail("entered")
