"""`say` through a real gateway."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve.cli.main import app
from f5serve.gateway.keys import Keys
from tests.gateway.helpers import JOHN, LINDA, VOICES, WORDS, as_key, connect, upload, wav
from tests.support.gateway import running_gateway
from tests.support.programs import started
from tests.support.proxy import running_proxy, self_signed
from tests.support.servers import PATIENCE, wait_for
from tests.support.tone_triton import ToneTriton

KEYS = Keys("ann:anns-secret,bob:bobs-secret")
BOOK = "It cost 5 dollars. [voice:john] So he said.\n\n[voice:hers] And that was all.\n"


def say(*words, status=0):
    result = CliRunner().invoke(app, ["say", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status and "-secret" not in result.output, result.output
    return result


def heard(path):
    return soundfile.read(path)[0]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("F5SERVE_CHUNK_STORE", "store")
    monkeypatch.setenv("F5SERVE_VOICES_DIR", "no-voices")
    Path("book.txt").write_text(BOOK)


def serve(triton, folder, **fields):
    """Ann has the voice `hers`, whose samples no 16-bit file holds, at a rate that is not the model's."""
    with running_gateway(triton, folder, keys=KEYS, **fields) as url, connect(url) as http:
        http.headers.update(as_key("anns-secret"))
        assert upload(http, "hers", wav(0.777 * heard(LINDA), 22_050), speed=1.2).status_code == 200
        yield http, ["--server", url, "--api-key", "anns-secret"]


@pytest.fixture
def real(micro_server, tmp_path):
    yield from serve(micro_server.grpc, tmp_path / "voices")


@pytest.fixture
def triton():
    with closing(ToneTriton(fingerprint="a", device="cpu", stock=True)) as triton:
        yield triton


@pytest.fixture
def scripted(triton, tmp_path):
    with closing(ToneTriton(fingerprint="b", device="cpu", sample_rate=16_000)) as other:
        yield from serve(triton.address, tmp_path / "voices", routes={"other": other.address})


def test_a_job_can_change_route_and_makes_again_only_a_voice_that_changed(real, micro_server):
    http, gateway = real
    job = ["--file", "book.txt", "--voice", "hers", "--steps", 2]
    direct = ["--server", micro_server.grpc, "--voices-dir", "voices", "--key-name", "ann"]
    assert "3 made, 0 reused" in say(*job, *gateway, "-o", "a.wav").stderr
    assert "0 made, 3 reused" in say(*job, *direct, "-o", "b.wav").stderr
    assert "3 made, 0 reused" in say(*job, *direct, "-o", "c.wav", "--chunk-store", "other").stderr
    assert heard("a.wav").std() > 1e-3 and np.allclose(heard("a.wav"), heard("c.wav"), atol=1e-3)  # batches round

    http.put(f"{VOICES}/hers", data={"transcript": WORDS}, files={"audio_sample": JOHN.read_bytes()})
    assert "2 made, 1 reused" in say(*job, *gateway).stderr


@pytest.mark.parametrize("way", [[], ["--stream"], ["--subtitles", "srt"]], ids=["whole", "stream", "job"])
@pytest.mark.parametrize("text", ["It is 5. So he said.", "It is 5. [voice:john] So he said."])
def test_a_local_clip_sounds_as_through_triton_and_is_not_stored(real, micro_server, way, text):
    stored = sorted(Path("voices").rglob("*"))
    words = [text, "--reference-audio", LINDA, "--reference-text", WORDS, "--steps", 2, "--seed", 1, *way]
    say(*words, *real[1], "-o", "a.wav")
    for chunk in Path("store").rglob("*.flac"):
        chunk.unlink()
    say(*words, "--server", micro_server.grpc, "-o", "b.wav")
    assert heard("a.wav").std() > 1e-3 and np.allclose(heard("a.wav"), heard("b.wav"), atol=1e-3)
    assert sorted(Path("voices").rglob("*")) == stored


def test_a_manifest_runs_as_bulk_and_a_dry_run_speaks_nothing(scripted, triton):
    assert say("--file", "book.txt", "--dry-run", *scripted[1]).stdout.startswith("It cost five dollars.\nSo he")
    assert not triton.calls
    Path("list.txt").write_text(f"a|{WORDS}|{JOHN}|Hello there.\nb|{WORDS}|{LINDA}|Goodbye.\n")
    assert "2 of 2 files" in say("--manifest", "list.txt", *scripted[1]).stderr
    assert [call.options.priority for call in triton.calls] == ["bulk", "bulk"]


@pytest.mark.parametrize("way", [[], ["--subtitles", "srt"]])
def test_model_chooses_among_the_gateways(scripted, triton, way):
    say("Hello.", "--model", "other", *way, *scripted[1])
    assert soundfile.info("speech.wav").samplerate == 16_000 and not triton.calls


def test_a_mistake_is_named(scripted, triton):
    url = scripted[1][1]
    for words, cause in [
        ([url, "--api-key", "bobs-secret", "--voice", "hers"], f"'hers' on the gateway at {url}, for this API key"),
        ([url, "--api-key", "old-secret"], "does not accept this API key"),
        ([url, "--api-key", "anns-secret\nX: y"], "must be ASCII, with no spaces"),
        ([url.removeprefix("http://"), "--api-key", "anns-secret", "--voice", "hers"], f"--server {url},"),
        ([triton.address, "--api-key", "anns-secret"], "--api-key has no effect"),
        ([*scripted[1][1:], "--voices-dir", "voices"], "--voices-dir has no effect"),
    ]:
        assert cause in say("Hello.", "--server", *words, status=1).stderr
    assert not triton.calls


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_tritons_grpc_port_may_still_have_a_scheme(micro_server, scheme):
    say("Hello.", "--steps", 1, "--server", f"{scheme}://{micro_server.grpc}")
    assert len(heard("speech.wav"))
    assert "not an f5serve gateway" in say("Hello.", "--server", f"http://{micro_server.http}", status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("way", [[], ["--stream"]])
def test_the_base_install_speaks_over_tls_under_a_prefix_and_stops_at_ctrl_c(scripted, triton, tmp_path, way):
    extras = ["torch", "fastapi", "starlette", "filelock", "uvicorn", "wetext", "prometheus_client"]
    program = f"import sys; sys.modules.update(dict.fromkeys({extras})); from f5serve.cli.main import main; main()"
    triton.before = lambda call: "he said" not in call.text or call.ended.wait(PATIENCE)
    with running_proxy(scripted[1][1], pem := self_signed(tmp_path)) as proxy:
        command = [sys.executable, "-c", program, "say", "--file", "book.txt", "--server", f"{proxy.url}/v1/", *way]
        env = os.environ | {"SSL_CERT_FILE": str(pem), "F5SERVE_API_KEY": "anns-secret"}
        with started(command, env=env, stderr=subprocess.PIPE, text=True) as job:
            wait_for(lambda: job.poll() is not None or any("he said" in each.text for each in triton.calls), "a chunk")
            job.send_signal(signal.SIGINT)
            said = job.communicate(timeout=PATIENCE)[1]
        for call in triton.calls:
            call.ended.set()  # this proxy does not pass a hang-up on
    assert job.returncode == 128 + signal.SIGINT and "Traceback" not in said and "Unclosed" not in said, said
    assert not list(tmp_path.glob("*speech*"))  # an exit by the backstop would leave the part file
