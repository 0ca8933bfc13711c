"""`say` and its jobs, through a model that follows instructions and needs no transcript, and through F5."""

from contextlib import closing

import pytest
from typer.testing import CliRunner

from f5serve import demo
from f5serve.cli.main import app
from tests.support.gateway import fake_torch
from tests.support.texts import INSTRUCTED
from tests.support.tone_triton import ToneTriton

CLIP, WORDS = demo.clip()
FOR_JOBS = {"fingerprint": "a", "device": "cpu"}
WAYS = pytest.mark.parametrize(
    "way",
    [["Hello."], ["Hello.", "--stream"], ["Hello.", "--lexicon", "lexicon.txt"], ["--file", "book.txt"]],
    ids=["whole", "streamed", "in chunks", "job"],
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_VOICES_DIR", str(tmp_path / "voices"))
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", str(tmp_path / "chunks"))
    (tmp_path / "book.txt").write_text("Hello.")
    (tmp_path / "lexicon.txt").write_text("Nguyen = Win")


@pytest.fixture
def new():
    with closing(ToneTriton(**INSTRUCTED.describe(), **FOR_JOBS)) as triton:
        yield triton


@pytest.fixture
def f5():
    with closing(ToneTriton(**FOR_JOBS)) as triton:
        yield triton


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def say(triton, *words, status=0):
    return run("say", "--server", triton.address, *words, status=status)


@WAYS
def test_each_model_is_sent_only_the_options_that_apply_to_it(new, f5, way):
    run("voices", "add", "me", CLIP, "--transcript", WORDS, "--sway", 0.5, "--instructions", "Whisper.")
    for triton in (new, f5):
        say(triton, *way, "--voice", "me")
        say(triton, *way, "--instructions", "Shout.")
    assert [(call.options.sway, call.options.instructions) for call in new.calls] == [
        (None, "Whisper."),
        (None, "Shout."),
    ]
    assert [call.options.instructions for call in f5.calls] == [None, None] and f5.calls[0].options.sway == 0.5
    assert "duration cannot be used" in say(new, *way, "--duration", 2, status=1)
    assert len(new.calls) == 2


@WAYS
def test_a_clip_may_come_alone_if_the_model_needs_no_transcript(new, f5, way):
    say(new, *way, "--reference-audio", CLIP)
    assert "has no transcript" in say(f5, *way, "--reference-audio", CLIP, "--asr-model", "./absent", status=1)
    assert ([call.clip.transcript for call in new.calls], f5.calls) == ([""], [])


def test_so_may_the_clip_of_a_manifests_line(new, f5, tmp_path):
    (tmp_path / "lines.txt").write_text(f"one|{WORDS}|{CLIP}|Hello.\ntwo||{CLIP}|Goodbye.\n")
    say(new, "--manifest", "lines.txt")
    assert {call.text: call.clip.transcript for call in new.calls} == {"Hello.": WORDS, "Goodbye.": ""}
    assert "line 2: prompt_text is empty" in say(f5, "--manifest", "lines.txt", status=1)


def test_instructions_make_a_job_again_only_for_a_model_that_follows_them(new, f5):
    for triton in (new, f5):
        for instructions in ("", "Whisper.", " Whisper. ", "Shout."):
            say(triton, "--file", "book.txt", "--instructions", instructions)
    assert [call.options.instructions for call in new.calls + f5.calls] == [None, "Whisper.", "Shout.", None]


def test_a_voice_stored_without_a_transcript_is_refused_for_f5_before_it_is_loaded(new, monkeypatch):
    monkeypatch.setattr("f5serve.cli.endpoint._Local", None)
    assert "(no transcript)" in run("voices", "add", "me", CLIP, "--no-transcript")
    say(new, "Hello.", "--voice", "me")
    assert new.calls[0].clip.transcript == ""
    assert "transcript is empty" in run("say", "Hello.", "--voice", "me", "--model", "demo", status=1)


@pytest.mark.slow
def test_a_voice_is_added_without_whisper_for_a_model_that_needs_no_transcript(tmp_path, monkeypatch):
    import torch  # noqa: F401 (only Whisper's process is to lack it)

    fake_torch(monkeypatch, tmp_path)
    assert "--no-transcript" in run("voices", "add", "me", CLIP, "--model", "demo", status=1)
    assert "(no transcript)" in run("voices", "add", "me", CLIP, "--model", "Fun-CosyVoice3-0.5B-2512")
