import av
import numpy as np
import pytest
import soundfile

from f5serve.jobs.subtitles import Cue, write_subtitles

PARAGRAPHS = ["Dr. Nguyen paid $12.50 for the tickets in 1984.", "共有47人。", "Then she left."]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize("rate", [24_000, 32_000])
def test_a_player_shows_the_written_words_while_they_are_spoken(studio, format, rate):
    described = {"language": "en", "lexicon": {"Nguyen": "Win"}, "sample_rate": rate}
    studio.read("\n\n".join(PARAGRAPHS), subtitles=format, description=described)
    assert studio.texts[0].startswith("Dr. Win paid twelve dollars")
    with av.open(studio.folder / f"book.{format}") as file:
        cues = [packet for packet in file.demux() if packet.size]
        spans = [(float(cue.pts * cue.time_base), float((cue.pts + cue.duration) * cue.time_base)) for cue in cues]
        assert [bytes(cue).decode() for cue in cues] == PARAGRAPHS
    samples, _ = soundfile.read(studio.folder / "book.wav")
    sounding = np.flatnonzero(samples) / rate
    heard = [(run[0], run[-1]) for run in np.split(sounding, np.flatnonzero(np.diff(sounding) > 0.1) + 1)]
    assert np.allclose(spans, heard, atol=0.003)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.srt", "1\n01:01:01,500 --> 01:02:00,000\n<\u2060b> & a --\u2060> b\n"),
        ("a.vtt", "WEBVTT\n\n1\n01:01:01.500 --> 01:02:00.000\n&lt;b&gt; &amp; a --&gt; b\n"),
    ],
)
def test_text_is_never_taken_for_markup(tmp_path, name, expected):
    write_subtitles(tmp_path / name, [Cue(3_661.5, 3_719.9999, "<b> & a --> b")])
    assert (tmp_path / name).read_text("utf-8") == expected
