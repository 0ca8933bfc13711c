"""`say --toml`, and clips that have no transcript."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.families.f5.seeded import write_small_model
from tests.gateway.helpers import JOHN, LINDA, WORDS, wav
from tests.support.gateway import fake_torch
from tests.support.tone_triton import ToneTriton

STORY = f"""
model = "F5TTS_v1_Base"
ref_audio = "john.wav"
ref_text = "{WORDS}"
gen_text = "Passed over."
gen_file = "story.txt"
nfe_step = 5
output_dir = "out"
output_file = "story.flac"

[voices.town]
ref_audio = "linda.wav"
ref_text = "{WORDS}"
speed = 0.8
"""


def say(*words, status=0):
    result = CliRunner().invoke(app, ["say", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_story(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", "store")
    monkeypatch.setenv("F5SERVE_VOICES_DIR", "voices")
    shutil.copy(JOHN, "john.wav"), shutil.copy(LINDA, "linda.wav")
    Path("story.toml").write_text(STORY)
    Path("story.txt").write_text("He said, [town] come in. [main] So I did.")


@pytest.fixture
def triton(monkeypatch):
    with closing(ToneTriton(fingerprint="a", device="cpu", natural_speeds=(0.25, 4.0))) as triton:
        monkeypatch.setenv("F5SERVE_SERVER", triton.address)
        yield triton


def spoken(triton):
    """Who says each text, and at what steps and speed."""
    names = {soundfile.info(f"{name}.wav").frames: name for name in ("john", "linda")}
    return {each.text: (names[len(each.clip.samples)], each.options.steps, each.options.speed) for each in triton.calls}


def test_a_story_is_told_in_its_voices(triton, caplog):
    assert "3 made" in say("--toml", "story.toml").stderr
    assert spoken(triton) == {"He said,": ("john", 5, 1), "come in.": ("linda", 5, 0.8), "So I did.": ("john", 5, 1)}
    assert soundfile.info("out/story.flac").duration > 1
    assert "model is not used: the server has its own" in caplog.text


@pytest.mark.parametrize(
    "main", [["--voice", "ljspeech"], ["--reference-audio", "linda.wav", "--reference-text", WORDS]]
)
def test_flags_win_over_the_file_whose_own_files_may_then_be_missing(triton, main):
    Path("story.toml").write_text(STORY.replace("john.wav", "gone.wav").replace("story.txt", "gone.txt"))
    say(
        "--toml",
        "story.toml",
        "Yes. [town] No. [voice:john] Maybe.",
        "--steps",
        3,
        "--speed",
        1.5,
        "-o",
        "a.wav",
        *main,
    )
    assert spoken(triton) == {"Yes.": ("linda", 3, 1.5), "No.": ("linda", 3, 1.5), "Maybe.": ("john", 3, 1.5)}
    assert Path("a.wav").exists() and not Path("out").exists()


@pytest.mark.slow
def test_the_files_model_is_loaded_unless_a_flag_names_another():
    Path("story.toml").write_text("gen_text = 'Hello.'\nmodel = 'mine'")
    assert "The model 'mine' is not" in say("--toml", "story.toml", status=1).stderr
    assert say("--toml", "story.toml", "--model", "demo", "--dry-run").stdout == "Hello.\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--config story.toml", "give --toml story.toml"),
        ("--toml story.toml -o linda.wav", "is a reference clip"),
        ("--toml story.toml Hello. -o linda.wav", "is a reference clip"),
        ("--toml gone.toml", "cannot read gone.toml"),
    ],
)
def test_a_mistake_is_named(triton, words, cause):
    assert cause in say(*words.split(), status=1).stderr


@pytest.mark.slow
def test_whisper_hears_a_long_clip_cut_at_a_pause_and_the_job_resumes(triton, monkeypatch):
    john, linda = (soundfile.read(clip)[0] for clip in (JOHN, LINDA))
    Path("long.wav").write_bytes(wav(np.concatenate([john, np.zeros(19_200), linda, john, linda])))
    Path("story.toml").write_text("gen_file = 'story.txt'\nref_audio = 'long.wav'\nref_text = ''")
    Path("story.txt").write_text("Hello.")
    whisper = ["--asr-model", "openai/whisper-tiny"]
    said = say("--file", "story.txt", "--reference-audio", "long.wav", *whisper).stderr
    [call] = triton.calls
    assert re.findall(r"\w+", call.clip.transcript.lower()) == re.findall(r"\w+", WORDS.lower())
    assert "cut at a pause" in said and call.clip.transcript in said and len(call.clip.samples) < 6 * 24_000
    # Loading Whisper again would take seconds.
    monkeypatch.setattr("f5serve.asr.child.WhisperChild.transcribe", lambda *_: call.clip.transcript)
    assert "0 made, 1 reused" in say("--toml", "story.toml", *whisper).stderr


@pytest.mark.slow
def test_without_the_extra_the_message_says_what_to_give_or_install(triton, tmp_path, monkeypatch):
    fake_torch(monkeypatch, tmp_path)
    said = say("Hello.", "--reference-audio", "john.wav", status=1).stderr
    assert re.fullmatch(r"Error: john.wav has no transcript.*--reference-text.*'asr' extra.*pip install.*\n", said)


@pytest.mark.slow
def test_the_files_vocoder_must_suit_the_model_that_a_flag_names():
    write_small_model(Path("big"), "F5TTS_Base_bigvgan")
    Path("big.toml").write_text("gen_text = 'Hello.'\nvocoder_name = 'bigvgan'")
    Path("vocos.toml").write_text("gen_text = 'Hello.'\nvocoder_name = 'vocos'")
    assert "the vocoder bigvgan reads" in say("--toml", "big.toml", "--model", "demo", status=1).stderr
    assert "vocoder_name is vocos, but" in say("--toml", "vocos.toml", "--model", "big", status=1).stderr
    assert say("--toml", "vocos.toml", "--model", "demo", "--dry-run").stdout == "Hello.\n"
    assert say("--toml", "big.toml", "--model", "demo", "--vocoder", "vocos", "--dry-run").stdout == "Hello.\n"
