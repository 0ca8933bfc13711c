import io
import socket
import sys

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve import Synthesizer, demo
from f5serve.audio.decode import decode, resample
from f5serve.audio.files import save_audio
from f5serve.cli.main import app
from tests.support.programs import started
from tests.support.scripted_triton import scripted_triton
from tests.support.tone_triton import tone

TEXT = "Thanks for calling.\n\nGoodbye."
QUICK = {"steps": 2, "seed": 5}


def say(*words, text=TEXT):
    return CliRunner().invoke(
        app, ["say", text, "--steps", "2", "--seed", "5", *map(str, words)], catch_exceptions=False
    )


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tts(micro_model):
    return Synthesizer.load(micro_model.model, device="cpu")


@pytest.fixture(params=["here", pytest.param("served", marks=pytest.mark.slow)])
def where(request, micro_model):
    if request.param == "served":
        return ["--server", request.getfixturevalue("micro_server").grpc]
    return ["--model", micro_model.model, "--device", "cpu"]


def assert_holds(source, expected):
    samples, rate = decode(source)
    assert rate == 24_000
    assert np.linalg.norm(samples - expected.clip(-1, 1)) < 0.01 * np.linalg.norm(samples)


@pytest.mark.slow
def test_it_writes_what_synthesizer_makes_and_reports_the_seed(where, tts):
    result = say(*where)
    assert (result.exit_code, result.stdout) == (0, "")
    assert "seed 5" in result.stderr
    assert_holds("speech.wav", tts.speak(TEXT, **QUICK).samples)


def test_a_reference_goes_at_its_true_rate(where, tts):
    path, transcript = demo.clip("ljspeech")
    save_audio("me.flac", resample(*decode(path), 44_100), 44_100)
    say(*where, "--reference-audio", "me.flac", "--reference-text", transcript, "-o", "new/out.flac")
    assert_holds("new/out.flac", tts.speak(TEXT, tts.voice("me.flac", transcript), **QUICK).samples)


def test_a_stream_goes_to_standard_output_as_wav(where, tts):
    result = say(*where, "--stream", "-o", "-")
    assert "first audio after" in result.stderr
    assert_holds(result.stdout_bytes, np.concatenate(list(tts.stream(TEXT, **QUICK))))


@pytest.mark.parametrize("stream", [[], ["--stream"]])
@pytest.mark.parametrize(("output", "rate"), [("a.wav", 32_000), ("-", 32_000), ("a.opus", 48_000)])
def test_it_writes_at_the_rate_that_the_server_states(stream, output, rate):
    with scripted_triton(lambda call: [tone(1, 32_000)] * 2, sample_rate=32_000) as triton:
        result = say("--server", triton.address, "-o", output, *stream)
    samples, found = soundfile.read(io.BytesIO(result.stdout_bytes) if output == "-" else output)
    assert (found, len(samples)) == (rate, 2 * rate)
    assert "2.00 s made" in result.stderr


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_a_server_gets_the_text_as_written_and_only_the_options_that_were_given(stream):
    with scripted_triton() as triton:
        assert say("--server", triton.address, "--language", "zh", *stream, text="共有47人。").exit_code == 0
    assert [(call.text, call.options.given()) for call in triton.calls] == [("共有47人。", QUICK | {"language": "zh"})]


def test_a_stream_without_audio_is_an_error_and_writes_nothing(tmp_path):
    with scripted_triton(lambda call: []) as triton:
        result = say("--server", triton.address, "--stream")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "held no audio" in result.stderr


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_refused_text_is_one_line_and_leaves_the_old_file(where, stream, tmp_path):
    (tmp_path / "speech.wav").write_bytes(b"old")
    result = say(*where, *stream, text="ναι")
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: most of the text is outside")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--steps", "0"], "steps must be a whole number from 1 to 128"),
        (["--engine", "onnx"], "engine must be one of"),
        (["--reference-text", "Hi there."], "go together"),
        (["--reference-audio", "me.wav", "--reference-text", "Hi there."], "me.wav: No such file"),
        (["--reference-audio", demo.clip()[0], "--reference-text", "word " * 300], "does not match the clip"),
        (["-o", "out.txt"], "must end in one of"),
        (["--server", "127.0.0.1:port"], "must be HOST or HOST:PORT"),
    ],
)
def test_a_mistake_is_named_before_any_model_is_loaded(words, cause, tmp_path):
    result = CliRunner().invoke(app, ["say", "Hi.", *map(str, words)], env={"F5SERVE_MODEL": str(tmp_path / "absent")})
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"), [([], "is unavailable"), (["--stream"], "is unavailable"), (["--model", "demo"], "no effect")]
)
def test_a_server_that_is_down_or_cannot_obey_a_flag_is_one_message(words, cause):
    with socket.socket() as held:  # bound and not listening, so nothing else can be there
        held.bind(("127.0.0.1", 0))
        result = say("--server", f"127.0.0.1:{held.getsockname()[1]}", *words)
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert cause in result.stderr


@pytest.mark.slow
def test_a_player_that_quits_ends_the_command_without_a_traceback(micro_model):
    words = ["say", "One more line.\n\n" * 200, "--model", micro_model.model, "--steps", "1", "--stream", "-o", "-"]
    with started([sys.executable, "-m", "f5serve", *words], stdout=-1, stderr=-1) as process:
        assert process.stdout.read(4) == b"RIFF"
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
        assert process.wait(60) == 1
