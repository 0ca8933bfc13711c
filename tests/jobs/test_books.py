"""A book's chapters, in each form of output."""

import gc
import re
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve import InputError, demo
from f5serve.books.book import Book, Chapter
from f5serve.books.reading import read_book
from f5serve.cli.clips import read_clip
from f5serve.core.errors import NonFiniteError
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.jobs.planning import JobPlanner
from f5serve.jobs.progress import Countdown
from f5serve.jobs.recording import text_job
from f5serve.jobs.verify import Verifier
from f5serve.streaming.model_info import F5_TTS
from tests.support.epubs import picture
from tests.support.texts import SENTENCES, quick

A, B, _, C, D = SENTENCES
TEXT = f"# Rain\n\n{A}\n\n[voice:bo] {B}\n\n# Wind\n\n{C} {D}\n\n# Sun\n\n[voice:al] {A} [pause:1s]\n"
CLIPS = {"al": read_clip(*demo.clip("john")), "bo": read_clip(*demo.clip("ljspeech"))}


def find_voice(name):
    return CLIPS[name], Options(steps=len(CLIPS[name].transcript) % 9 + 1)


@pytest.fixture
def book(studio):
    studio.arguments["find_voice"] = find_voice
    (studio.folder / "book.md").write_text(TEXT)
    return replace(read_book(studio.folder / "book.md"), title="The Ferry", author="Ann Lee", cover=picture())


def cues(path):
    found = re.findall(r"(\d+)\n\d\d:(\d\d):(\d\d)[,.](\d+) --> .*\n(.*)\n", path.read_text("utf-8"))
    return [(int(n), 60 * int(minutes) + float(f"{whole}.{part}"), text) for n, minutes, whole, part, text in found]


def test_an_m4b_has_the_books_tags_and_each_chapter_begins_a_second_before_its_words(studio, book):
    summary = studio.read(book, "book.m4b", subtitles="srt")
    with av.open(studio.folder / "book.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("The Ferry", "Ann Lee")
        assert bytes(next(file.demux(video=0))) == picture()
        starts = {each["metadata"]["title"]: float(each["start"] * each["time_base"]) for each in file.chapters()}
        assert file.duration / av.time_base == pytest.approx(summary.seconds, abs=0.1)
    heard = {text: start - 1 for _, start, text in cues(studio.folder / "book.srt") if text in starts}
    assert list(starts) == ["Rain", "Wind", "Sun"] and starts == pytest.approx(heard, abs=0.002)
    assert [(each.chapter, each.chapters, each.title) for each in studio.progress[3:5]] == [
        (1, 3, "Rain"),
        (2, 3, "Wind"),
    ]


def test_a_folder_has_a_tagged_file_for_each_chapter_and_its_cues_count_on(studio, book):
    assert studio.read(book, "out", subtitles="vtt", format="flac").files == 3
    numbers = []
    for number, title in enumerate(["Rain", "Wind", "Sun"], 1):
        with soundfile.SoundFile(studio.folder / f"out/0{number} {title}.flac") as file:
            assert (file.title, file.artist, file.album) == (title, "Ann Lee", "The Ferry")
            sounding = np.flatnonzero(file.read()) / file.samplerate
            silences = sounding[0], file.frames / file.samplerate - sounding[-1]
        assert silences == pytest.approx((1, 3 if title == "Sun" else 2), abs=0.01)
        shown = cues(studio.folder / f"out/0{number} {title}.vtt")
        assert shown[0][1:] == (1, title)
        numbers += [cue[0] for cue in shown]
    assert numbers == list(range(1, 9))


def test_every_form_has_the_chunks_of_one_text_and_a_plain_file_has_its_bytes(studio, book):
    studio.read(TEXT, "text.wav", subtitles="srt")
    assert [chunk.voice for chunk in studio.chunks] == [None, None, "bo", "bo", "bo", "bo", "bo", "al"]
    for output, format in [("book.wav", None), ("book.m4b", None), ("out", "wav")]:
        assert studio.read(book, output, subtitles="vtt", format=format).made == 0
        assert studio.progress[-1].chapters == 3
    assert (studio.folder / "book.wav").read_bytes() == (studio.folder / "text.wav").read_bytes()


PIECES = [
    "# Rain", "## Wind", "Sun\n===", "Chapter 3", "CHAPTER IV.\nThe Sea", "# 7", "[voice:bo]", "[voice:al] # Hail",
    A, B, "[pause:0.1s]", "No.", "12", "<!--", "-->", "```", "* * *", "1. one", "| a | ✅ |\n|-|-|", "<b>",
    "山です。", "学校",
]  # fmt: skip


@settings(quick, max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(["\n", "\n\n", "\n\n", " "])), min_size=2, max_size=14),
    st.sampled_from([None, None, 40.0]),
)
def test_a_plain_file_is_planned_as_one_text_wherever_its_chapters_begin(tmp_path_factory, pieces, duration):
    path = tmp_path_factory.getbasetemp() / "planned.md"
    path.write_text(text := "".join(map("".join, pieces)), "utf-8")
    planner = JobPlanner(F5_TTS, Options(language="en", duration=duration), {}, find_voice)

    def planned(source):
        [recording] = text_job(source, *demo.clip(), path.with_suffix(".wav"), None, "al")
        try:
            return [replace(chunk, chapter=0) for chunk in planner.chunks(recording)]
        except InputError as error:  # too few words for the duration
            return str(error)

    assert planned(read_book(path)) == planned(text)


def test_chapter_names_are_safe_and_in_order(tmp_path):
    titles = ["../../up", "CON", 'a/b\\c:d*?"<>|', "Same", "same", "长" * 200, "...", *["x"] * 94]
    book = Book("a" * len(titles), tuple(map(Chapter, range(len(titles)), titles)))
    [recording] = text_job(book, *demo.clip(), tmp_path, "srt", format="mp3")
    assert {path.parent for track in recording.tracks for path in track} == {tmp_path}
    names = [track.output.name for track in recording.tracks]
    expected = ["001 .. .. up", "002 CON", "003 a b c d", "004 Same", "005 same", f"006 {'长' * 40}", "007"]
    assert names[:7] == [f"{name}.mp3" for name in expected] and names == sorted(names)


def test_a_chapter_that_fails_costs_only_its_own_file(studio, book):
    def fault(chunk):
        if chunk.text == "Wind":
            raise NonFiniteError("not finite")

    studio.fault = fault
    assert [path.name for path in studio.read(book, "out", "john", "srt", "wav").failures] == ["02 Wind.wav"]
    assert sorted(path.stem for path in (studio.folder / "out").iterdir()) == ["01 Rain"] * 2 + ["03 Sun"] * 2


def test_a_retake_is_of_the_cue_that_the_subtitles_number(studio, book):
    studio.read(book, "out", subtitles="srt", format="wav")
    number, _, text = cues(studio.folder / "out/02 Wind.srt")[2]
    studio.arguments["retakes"] = [number, 99]
    with pytest.raises(InputError, match="--retake 99 names no cue: this job has 8"):
        studio.read(book)
    assert not studio.chunks
    studio.arguments["retakes"] = [number]
    assert (studio.read(book).redone, studio.texts) == (1, [text])


def test_a_retaken_sentence_changes_wherever_it_stands_so_that_the_next_run_is_the_same(studio):
    text = "\n\n".join([A, *(f"Line {n}." for n in range(20)), A])
    studio.synthesize = lambda clip, chunk: resolved(np.full(999, chunk.options.seed % 97 / 100, np.float32))
    for output, retakes in [("first.wav", []), ("retaken.wav", [22]), ("again.wav", [])]:
        studio.arguments["retakes"] = retakes
        studio.read(text, output)
    first, retaken, again = ((studio.folder / f"{name}.wav").read_bytes() for name in ("first", "retaken", "again"))
    assert first != retaken == again


def test_a_resumed_job_removes_the_part_files_of_its_killed_run(studio, book):
    killed = "import os, pathlib, sys; from f5serve.core.writing import replacing as r; "
    killed += "held = [r(pathlib.Path(p)) for p in sys.argv[1:]]; [each.__enter__() for each in held]; os._exit(0)"
    names = ["02 Wind.wav", "03 Sun.srt", "another job.wav"]
    subprocess.run([sys.executable, "-c", killed, *(studio.folder / "out" / name for name in names)], check=True)
    assert len(list(studio.folder.glob("out/.*.part"))) == 3
    studio.read(book, "out", subtitles="srt", format="wav")
    assert len(list(studio.folder.glob("out/.*.part"))) == 1


def test_a_job_holds_only_the_chunks_around_the_one_that_it_writes(studio):
    held = []

    def count(chunk):
        if "sentence 5 " in chunk.text:
            held.append(sum(type(each) is type(chunk) for each in gc.get_objects()))

    before = sum(type(each).__name__ == "Chunk" for each in gc.get_objects())
    studio.synthesize = lambda clip, chunk: count(chunk) or resolved(np.zeros(9, np.float32))
    studio.read(" ".join(f"This is sentence {n} of a rather long and quiet book." for n in range(120)), subtitles="srt")
    assert held[0] - before < 40


def test_stored_chunks_do_not_make_the_rest_look_quick(studio, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("f5serve.jobs.job.Countdown", lambda is_slow: Countdown(is_slow, lambda: now[0]))
    lines = [f"This is sentence {n} of a rather long and quiet book." for n in range(60)]
    studio.read(" ".join(lines[:30]))
    studio.fault = lambda chunk: now.append(now.pop() + 10)
    studio.read(" ".join(lines))
    left = [status.seconds_left for status in studio.progress]
    assert set(left[:31]) == {None}
    assert left[45] == pytest.approx(150, rel=0.2) and left[60] == 0


def test_stored_chunks_that_whisper_has_yet_to_hear_count_as_slow(studio, monkeypatch):
    def listen(self, samples, rate, chunk, language):
        now.append(now.pop() + 10)
        return resolved(chunk.text)

    now = [0.0]
    monkeypatch.setattr("f5serve.jobs.job.Countdown", lambda is_slow: Countdown(is_slow, lambda: now[0]))
    monkeypatch.setattr(Verifier, "listen", listen)
    lines = [f"This is sentence {n} of a rather long and quiet book." for n in range(120)]
    studio.read(" ".join(lines))
    assert studio.read(" ".join(lines)).made == 0 and studio.progress[0].seconds_left is None
    studio.arguments["verifier"] = Verifier()
    studio.read(" ".join(lines[:30]))
    studio.read(" ".join(lines))
    left = [status.seconds_left for status in studio.progress]
    assert set(left[:31]) == {None}
    assert left[75] == pytest.approx(450, rel=0.2) and left[120] == 0
