from dataclasses import replace

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given

from f5serve.core.options import Options
from f5serve.jobs.captions import captions
from f5serve.jobs.subtitles import Cue, write_subtitles
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.normaliser import Normaliser
from tests.support.texts import PACE, letters, prose, quick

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


@quick
@given(prose)
def test_captions_add_up_to_the_written_text_wherever_chunks_are_cut(text):
    normaliser = Normaliser("en", {"harbour": "har bur"})
    options, info = Options(speed=0.25, seed=0).over(F5_TTS.defaults), replace(F5_TTS, normaliser=normaliser)
    spoken = [chunk.text for chunk in plan_chunks(text, PACE, options, info, streaming=True)]
    found = captions(text, spoken, normaliser, None)
    assert len(found) == len(spoken)
    assert letters("".join(found)) == letters(text)


@pytest.mark.parametrize(
    "parts",
    [
        ["On 5 May 1984", "we drove 5 km", "and paid $5 million", "to Dr. Nguyen of New York", "at 3:00 p.m."],
        ["101", "202", "303 404", "505", "606 707 808", "909"],
        ["截至2024年5月，", "共有47人", "参加，其中35%", "来自重庆。"],
    ],
)
def test_a_sentence_is_cut_at_the_same_words_in_writing_as_in_speech(parts):
    normaliser = Normaliser("auto", {"Nguyen": "Win", "New York": "the Big Apple", "重庆": "崇庆"})
    joint, language = (" ", "en") if parts[0].isascii() else ("", "zh")
    assert (
        captions(joint.join(parts), [normaliser.spoken(part, language) for part in parts], normaliser, language)
        == parts
    )
