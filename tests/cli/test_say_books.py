"""Audiobooks from the command line."""

import io
import re
from contextlib import closing

import av
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.loudness import Meter
from f5serve.cli.main import app
from f5serve.core.futures import resolved
from tests.support.epubs import epub_files, picture, write_epub
from tests.support.tone_triton import ToneTriton

LINES = ["We left after seven.", "We reached the island."]
PAGES = {"a.xhtml": f"<p>{LINES[0]}</p>", "b.xhtml": f"<p>{LINES[1]}</p>"}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("F5SERVE_VOICES_DIR", str(tmp_path / "voices"))
    write_epub(tmp_path / "book.epub", epub_files(PAGES, [("a.xhtml", "Out"), ("b.xhtml", "In")], cover=picture()))
    (tmp_path / "book.md").write_text("# [Out](x)\n\nIt cost $5.\n\n# In\n\nWe landed.\n")
    (tmp_path / "art.png").write_bytes(picture())


def run(command, *more, status=0, **variables):
    result = CliRunner().invoke(app, [*command.split(), *map(str, more)], env=variables)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.slow
def test_one_command_makes_a_finished_book_and_the_next_run_makes_nothing_again(tmp_path):
    clip, transcript = demo.clip("john")
    run("voices add me", clip, "--transcript", transcript)
    command = "say --file book.epub --voice me -o book.m4b --loudness -19 --verify --subtitles srt"
    small = {"F5SERVE_MODEL": "demo", "F5SERVE_ASR_MODEL": "openai/whisper-tiny"}
    log = run(command, **small).stderr
    assert "chapter 2/2: In" in log and "2 made, 0 reused" in log and "Verified: " in log
    with av.open("book.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("The Ferry", "Ann Lee")
        assert [each["metadata"]["title"] for each in file.chapters()] == ["Out", "In"]
        assert bytes(next(file.demux(video=0))) == picture()
    samples, rate = decode(tmp_path / "book.m4b")
    (meter := Meter(rate, true_peak=True)).add(samples)
    assert meter.loudness() == pytest.approx(-19, abs=0.5) and meter.true_peak() <= -3
    assert (tmp_path / "book.srt").read_text("utf-8").splitlines()[2::4] == LINES

    first = (tmp_path / "book.m4b").read_bytes()
    assert "0 made, 2 reused" in run(command, **small).stderr
    assert (tmp_path / "book.m4b").read_bytes() == first


@pytest.fixture
def say():
    with closing(ToneTriton(fingerprint="a", device="cpu")) as triton:
        yield lambda command, *more, **variables: run(f"say --server {triton.address} {command}", *more, **variables)


@pytest.mark.parametrize(
    ("flags", "pattern"), [("--format mp3", "speech/*.mp3"), ("-o out", "out/*.wav"), ("-o Vol.1/", "Vol.1/*.wav")]
)
def test_a_format_or_a_folder_gives_a_file_for_each_chapter(say, tmp_path, flags, pattern):
    assert "2 of 2 files" in say(f"--file book.md {flags} --sample-rate 44100").stderr
    written = {path.stem: soundfile.info(path).samplerate for path in tmp_path.glob(pattern)}
    assert written == {"01 Out": 44_100, "02 In": 44_100}


def test_the_file_of_a_chapter_that_is_gone_is_kept_and_named(say, tmp_path):
    assert "no chapter" not in say("--file book.md -o out").stderr
    (tmp_path / "book.md").write_text("# Out\n\n# Home\n")
    assert "no chapter of this book: '02 In.wav'" in say("--file book.md -o out").stderr
    assert (tmp_path / "out/02 In.wav").exists()


def test_a_format_in_the_environment_is_still_only_for_folders(say, tmp_path):
    say("--file book.md", F5SERVE_FORMAT="mp3")
    assert (tmp_path / "speech.wav").is_file()


def test_flags_give_a_title_an_author_and_a_cover_to_any_format(say):
    say("--file book.md -o a.mp3 --cover art.png --title", "A\nTale", "--author", "Zoë")
    with av.open("a.mp3") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("A Tale", "Zoë")
        assert bytes(next(file.demux(video=0))) == picture()


def test_the_list_of_cues_and_the_report_have_the_numbers_that_retake_takes(say, tmp_path, monkeypatch):
    listed = say("--file book.md -o out --language en --list-cues").stdout
    assert listed == "# out/01 Out.wav: Out\n1\tOut\n2\tIt cost $5.\n# out/02 In.wav: In\n3\tIn\n4\tWe landed.\n"
    assert not (tmp_path / "out").exists()
    heard = lambda self, samples, rate, chunk, language: resolved(chunk.text.replace("landed", ""))  # noqa: E731
    monkeypatch.setattr("f5serve.jobs.verify.Verifier.listen", heard)
    report = say("--file book.md -o out --verify --subtitles vtt").stderr
    second = re.search(r"\n4\n00:00:(\d\d)", (tmp_path / "out/02 In.vtt").read_text())[1]
    assert f"Cue 4 at 0:00:{second} in out/02 In.wav" in report and "1 chunk is still doubtful" in report
    assert "1 made, 3 reused, 1 with another take" in say("--file book.md --retake 2").stderr
    assert "--retake 5 names no cue: this job has 4" in say("--file book.md --retake 5", status=1).stderr


def test_a_terminal_shows_the_chapter_and_takes_no_title_for_markup(say, tmp_path):
    (tmp_path / "book.md").write_text("# Out\n\n# [/in]\n")
    assert "chapter 2/2: [/in]" in say("--file book.md", TTY_COMPATIBLE="1", FORCE_COLOR="1", TERM="xterm").stderr


def test_an_epub_can_be_piped_at_another_rate(say):
    piped = say("--file book.epub -o - --sample-rate 8000").stdout_bytes
    samples, rate = soundfile.read(io.BytesIO(piped))
    assert rate == 8_000 and len(samples) > 2 * rate


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config basic.toml", "give --toml basic.toml"),
        ("--file gone.epub", "gone.epub: No such file"),
        ("--file book.epub --encoding gbk", "--encoding has no effect with an EPUB"),
        ("--file book.epub --cover book.md", "not a JPEG or PNG"),
        ("--file book.epub --bit-rate 64k", ".wav has no bit rate"),
        ("--file book.epub --format mp3 --sample-rate 9000", "the sample rate of .mp3"),
        ("--file book.epub --format aiff", "format must be one of"),
        ("--file book.epub -o out --subtitles a.srt", "subtitles must be one of"),
        ("--file book.epub -o book.md/a.m4b", "Cannot write book.md/a.m4b"),
        ("--file book.epub --verify --stream", "--verify has no effect"),
        ("--file book.epub --verify --asr-model ./gone", "gone"),
        ("--file book.epub --asr-model tiny", "--asr-model has no effect"),
        ("--file book.epub --retake 0", "counted from 1"),
        ("--file book.epub --api-key k", "--api-key has no effect"),
        ("Hi --title Tale", "--title has no effect"),
        ("Hi -o - --bit-rate 64k", "--bit-rate has no effect"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_looked_for(arguments, message):
    assert message in run(f"say {arguments} --model absent", status=1).stderr
