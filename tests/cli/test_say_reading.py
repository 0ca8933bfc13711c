"""`say` with a dry run, stored voices, tags and a lexicon."""

import shutil
from contextlib import closing
from string import ascii_letters

import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import demo
from f5serve.checkpoint import hub
from f5serve.cli.main import app
from tests.support.texts import SENTENCES
from tests.support.tone_triton import ToneTriton

LINDA, LINDAS_WORDS = demo.clip("ljspeech")
JOHNS_WORDS = demo.clip("john")[1]
WAYS = {"whole": [], "stream": ["--stream"], "job": ["--subtitles", "srt"]}


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_VOICES_DIR", str(tmp_path / "voices"))
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def triton():
    with closing(
        ToneTriton(fingerprint="a", device="cpu", stock=True, lexicon={"a": "one"}, alphabet=ascii_letters)
    ) as triton:
        yield triton


@pytest.fixture
def _linda():
    assert run("voices", "add", "linda", LINDA, "--transcript", LINDAS_WORDS, "--steps", 7).exit_code == 0


def test_a_dry_run_prints_the_spoken_chunks_and_needs_no_weights(tmp_path, caplog):
    model = shutil.copytree(demo.CHECKPOINT_DIR, "model", ignore=shutil.ignore_patterns("*.safetensors", "vocos"))
    (tmp_path / model / "model.safetensors").write_bytes(b"no weights")
    (tmp_path / "words.txt").write_text("Nguyen = Win")
    text = "# Notes\n\nNguyen paid **$5** for α. [pause:1s] Done."
    result = run("say", text, "--dry-run", "--model", model, "--language", "en", "--lexicon", "words.txt")
    assert (result.exit_code, result.stdout) == (0, "Notes\nWin paid five dollars for α.\nDone.\n")
    assert caplog.messages[-1].endswith(": α")
    assert not list(tmp_path.glob("speech*"))


def test_a_dry_run_of_a_stock_model_reads_numbers_and_goes_on_without_the_hub(monkeypatch, caplog):
    asked = []

    def refuse(repo, name):
        asked.append(name)
        raise OSError("no network")

    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    assert run("say", "It was 1887.", "--dry-run").stdout == "It was eighteen eighty-seven.\n"
    assert run("say", "It was 1887.", "--dry-run", "--language", "none").stdout == "It was 1887.\n"
    assert set(asked) == {"F5TTS_v1_Base/vocab.txt"} and "letters are not checked" in caplog.text


def test_a_dry_run_of_a_job_prints_the_chunks_that_the_job_makes(triton, tmp_path):
    (tmp_path / "book.txt").write_text(f"Łódź in 1887. {' '.join(SENTENCES)}", "cp1250")
    words = ["say", "--file", "book.txt", "--encoding", "cp1250", "--server", triton.address]
    lines = run(*words, "--dry-run").stdout.splitlines()
    assert not triton.calls and not (tmp_path / "cache").exists()
    assert run(*words).exit_code == 0
    assert sorted(lines) == sorted(call.text for call in triton.calls)
    assert len(lines) > 3 and lines[0].startswith("Łódź in eighteen eighty-seven.")


@pytest.mark.usefixtures("_linda")
@pytest.mark.parametrize("way", WAYS)
def test_voices_are_chosen_by_flag_and_by_tag_each_with_its_own_defaults(triton, way):
    result = run("say", "Hers. [voice:john] His.", "--voice", "linda", "--server", triton.address, *WAYS[way])
    assert result.exit_code == 0, result.output
    heard = {call.text: (call.clip.transcript, call.options.steps) for call in triton.calls}
    assert heard == {"Hers.": (LINDAS_WORDS, 7), "His.": (JOHNS_WORDS, 16)}


@pytest.mark.usefixtures("_linda")
def test_a_stored_voice_speaks_here_as_its_clip_does(micro_model, tmp_path):
    here = ["--model", micro_model.model, "--device", "cpu", "--seed", 1]
    run("say", "Hello.", *here, "--reference-audio", LINDA, "--reference-text", LINDAS_WORDS, "--steps", 7)
    run("say", "[voice:linda] Hello.", *here, "-o", "tag.wav")
    assert soundfile.read("tag.wav")[0] == pytest.approx(soundfile.read("speech.wav")[0], abs=0.01)


@pytest.mark.usefixtures("_linda")
def test_a_job_keeps_the_same_words_in_two_voices_apart(triton, tmp_path):
    result = run("say", "Yes.\n\n[voice:linda] Yes.", "--steps", 7, "--server", triton.address, "--subtitles", "srt")
    assert "2 made" in result.stderr and len(list(tmp_path.glob("cache/chunks/*/*.flac"))) == 2
    assert "voice" not in (tmp_path / "speech.srt").read_text()


@pytest.mark.parametrize("way", WAYS)
def test_a_lexicon_lies_over_a_servers_own(triton, way, tmp_path):
    (tmp_path / "words.txt").write_text("b = two")
    assert run("say", "Say a b", "--server", triton.address, "--lexicon", "words.txt", *WAYS[way]).exit_code == 0
    assert [call.text for call in triton.calls] == ["Say one two"]


@pytest.mark.parametrize("way", WAYS)
def test_dropped_letters_are_named_once(triton, way, caplog):
    assert run("say", "Say α and β.", "--server", triton.address, *WAYS[way]).exit_code == 0
    assert [message[-5:] for message in caplog.messages] == [": α β"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Hi. [voice:nobody] Hi."], "No voice has the name or id 'nobody'"),
        (["Hi.", "--voice", "nobody", "--subtitles", "srt"], "No voice has the name or id 'nobody'"),
        (["Hi.", "--voice", "john", "--reference-audio", LINDA, "--reference-text", LINDAS_WORDS], "Give one voice"),
        (["Hi. [pause:99s]"], "limit is 10 s"),
        (["Hi.", "--encoding", "cp1250"], "--encoding has no effect without --file"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded(words, cause):
    result = run("say", *words, "--model", "absent")
    assert result.exit_code == 1 and cause in result.stderr
