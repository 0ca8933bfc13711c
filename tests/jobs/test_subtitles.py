import re

import av
import numpy as np
import pytest
import soundfile

from f5serve.audio.speech import TimedWord
from f5serve.jobs.subtitles import Cue, subtitle_writer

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
    with subtitle_writer(tmp_path / name) as write:
        write(Cue(3_661.5, 3_719.9999, "<b> & a --> b"))
    assert (tmp_path / name).read_text("utf-8") == expected


def test_word_times_leave_the_cues_and_the_chunks_as_they_were(studio):
    text = "\n\n".join(PARAGRAPHS)
    studio.read(text, "plain.wav", subtitles="vtt")
    for format in ("vtt", "srt"):
        assert studio.read(text, subtitles=format, timestamps=True).made == 0
    plain, timed = ((studio.folder / name).read_text("utf-8") for name in ("plain.vtt", "book.vtt"))
    assert re.sub("<[0-9:.]+>", "", timed) == plain
    with av.open(studio.folder / "book.srt") as file:
        cues = [(bytes(cue).decode(), float(cue.pts * cue.time_base)) for cue in file.demux() if cue.size]
    assert [word for word, _ in cues] == [*PARAGRAPHS[0].split(), "共", "有", "47", "人。", "Then", "she", "left."]
    then, she, left = (start for _, start in cues[-3:])
    assert f"00:00:{then:06.3f} --> " in plain
    assert timed.endswith(f"\nThen <00:00:{she:06.3f}>she <00:00:{left:06.3f}>left.\n")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:01,500\n— a\n\n2\n00:00:01,500 --> 00:00:02,000\n<\u2060a> —\n\n"
            "3\n00:00:02,250 --> 00:00:03,000\na\n",
        ),
        ("a.vtt", "WEBVTT\n\n1\n00:00:01.000 --> 00:00:03.000\n— a <00:00:01.500>&lt;a&gt; — <00:00:02.250>a\n"),
    ],
)
def test_a_word_that_takes_no_time_stays_with_its_neighbour(tmp_path, name, expected):
    words = [("—", 1, 1), ("a", 1, 1.5), ("<a>", 1.5, 2), ("—", 2, 2), ("a", 2.25, 3)]
    with subtitle_writer(tmp_path / name) as write:
        write(Cue(1, 3, "— a <a> — a", tuple(TimedWord(*word) for word in words)))
    assert (tmp_path / name).read_text("utf-8") == expected
