import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import demo
from f5serve.cli.main import app
from tests.support.programs import started
from tests.support.servers import wait_for
from tests.support.texts import SENTENCES

BOOK = f"“Café,” she said. {SENTENCES[0]}\n\n{SENTENCES[1]} {SENTENCES[3]}\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", str(tmp_path / "store"))
    (tmp_path / "book.txt").write_text(BOOK, "utf-8")
    audio, transcript = demo.clip()
    shutil.copy(audio, "me.wav")
    (tmp_path / "list.txt").write_text(f"me|{transcript}|me.wav|Hello.\nb|{transcript}|me.wav|Да.\n", "utf-8")


@pytest.fixture
def local(micro_model):
    return ["--model", micro_model.model, "--vocoder", micro_model.vocoder, "--steps", "2"]


def say(*arguments):
    return CliRunner().invoke(app, ["say", *arguments])


@pytest.mark.slow
def test_a_book_saved_on_windows_is_the_same_book(tmp_path, local):
    first = say("--file", "book.txt", "-o", "a.wav", "--subtitles", "subs/a.srt", *local)
    assert first.exit_code == 0, first.output
    assert "3/3 chunks" in first.stderr and "3 made, 0 reused" in first.stderr
    assert SENTENCES[3] in (tmp_path / "subs/a.srt").read_text("utf-8")

    wrapped = "\n\n".join(textwrap.fill(paragraph, 30) for paragraph in BOOK.split("\n\n"))
    (tmp_path / "book.txt").write_text(wrapped, "cp1252", newline="\r\n")
    timed = ["--subtitles", "srt", "--timestamps"]
    assert "0 made, 3 reused" in say("--file", "book.txt", "-o", "b.wav", *timed, *local).stderr
    assert "\n“Café,”\n\n2\n" in (tmp_path / "b.srt").read_text("utf-8")
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "b.wav").read_bytes()


def test_a_manifest_runs_through_a_server_and_reports_what_failed(tmp_path, micro_server):
    timed = ["--subtitles", "vtt", "--timestamps"]
    result = say("--manifest", "list.txt", "--format", "mp3", "--steps", "2", "--server", micro_server.grpc, *timed)
    assert result.exit_code == 1
    assert "b.mp3 was not written: most of the text is outside" in result.stderr
    assert "1 of 2 files" in result.stderr
    assert soundfile.info(tmp_path / "speech/me.mp3").duration > 0.8
    assert (tmp_path / "speech/me.vtt").read_text("utf-8").endswith("Hello.\n")


def test_a_terminated_job_leaves_only_finished_chunks(tmp_path, micro_server):
    (tmp_path / "book.txt").write_text(" ".join(f"This is sentence {n} of a very long book." for n in range(5_000)))
    command = [sys.executable, "-m", "f5serve", "say", "--file", "book.txt", "-o", "out/a.wav", "--steps", "1"]
    with started([*command, "--server", micro_server.grpc], stderr=subprocess.PIPE, text=True) as job:
        wait_for(lambda: job.poll() is not None or any(tmp_path.glob("store/*/*.flac")), "a chunk")
        job.terminate()
        assert "run the same command to go on" in job.communicate(timeout=60)[1]
    assert job.returncode == 128 + signal.SIGTERM
    assert not any(tmp_path.rglob("*.part")) and not any((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_streamed_file_keeps_no_chunks(tmp_path, local):
    assert say("--file", "book.txt", "--stream", *local).exit_code == 0
    assert soundfile.info("speech.wav").duration > 10
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give one thing to say"),
        ("Hi --file book.txt", "Give one thing to say"),
        ("--file gone.txt", "cannot read gone.txt"),
        ("--file /dev/null", "text is empty"),
        ("--file me.wav", "not plain text"),
        ("--file book.txt -o a.txt", "must end in one of .wav"),
        ("--file book.txt --subtitles a.doc", "must be one of srt, vtt"),
        ("--file book.txt --subtitles srt --stream", "--subtitles has no effect"),
        ("--file book.txt --timestamps", "--timestamps has no effect without --subtitles"),
        ("Hi --format mp3", "--format has no effect"),
        ("--file book.txt --format mp3 -o a.mp3", "must be a folder"),
        ("--file book.txt --chunk-store book.txt", "Cannot keep finished chunks"),
        ("--manifest book.txt", "book.txt, line 1"),
        ("--manifest list.txt -o a.wav", "must be a folder"),
        ("--manifest list.txt -o .", "me.wav is a reference clip"),
        ("--manifest list.txt --reference-text Hi", "--reference-text has no effect"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_looked_for(arguments, message):
    result = say(*arguments.split(), "--model", "absent")
    assert result.exit_code == 1
    assert message in result.stderr
