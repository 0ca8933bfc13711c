"""`f5serve gateway` and `f5serve voices`."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil
import pytest
import soundfile
from typer.testing import CliRunner

from f5serve.cli.gateway import GatewayFlags
from f5serve.cli.main import app
from f5serve.gateway.config import Config
from f5serve.gateway.keys import Keys
from f5serve.gateway.run import warn_if_open
from tests.gateway.helpers import (
    JOHN,
    LINDA,
    SEVERAL_CHUNKS,
    VOICES,
    WORDS,
    connect,
    has_ended,
    refusal,
    speak,
    streaming,
    upload,
)
from tests.support.gateway import gateway_process
from tests.support.servers import wait_for
from tests.support.tone_triton import chunk_index


@pytest.fixture
def f5serve(tmp_path):
    def run(*arguments, status=0):
        result = CliRunner().invoke(app, [*map(str, arguments)], env={"F5SERVE_VOICES_DIR": str(tmp_path / "voices")})
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.mark.slow
def test_the_gateway_listens_on_localhost_without_torch_and_drains_on_sigterm(triton, tmp_path):
    variables = os.environ | {"F5SERVE_API_KEYS": "secret", "F5SERVE_ROUTES": f"a={triton.address} b={triton.address}"}
    with gateway_process(triton.address, tmp_path, env=variables) as gateway, connect(gateway.url) as http:
        assert speak(http).status_code == 401
        http.headers["Authorization"] = "Bearer secret"
        assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["f5-tts", "a", "b"]
        assert upload(http).is_success
        whole = speak(http, SEVERAL_CHUNKS, voice="mine", response_format="mp3").content
        assert "libtorch" not in Path(f"/proc/{gateway.process.pid}/maps").read_text()

        def listening():
            return [each.laddr.ip for each in psutil.Process(gateway.process.pid).net_connections() if not each.raddr]

        assert listening() == ["127.0.0.1"]
        stopping = threading.Event()
        triton.before = lambda call: chunk_index(call) and stopping.wait(60)
        with streaming(http, SEVERAL_CHUNKS, voice="mine", response_format="mp3") as response:
            gateway.process.send_signal(signal.SIGTERM)
            wait_for(lambda: not listening(), "the port to close")
            stopping.set()
            assert response.read() == whole
        assert gateway.process.wait(60) == 0


@pytest.mark.slow
def test_a_killed_gateway_leaves_no_encoder(triton, tmp_path):
    with gateway_process(triton.address, tmp_path) as gateway, connect(gateway.url) as http:
        assert speak(http, response_format="mp3").is_success
        children = psutil.Process(gateway.process.pid).children()
        assert sum("f5serve.gateway.encoder_worker" in each.cmdline() for each in children) == 1
    wait_for(lambda: all(map(has_ended, children)), "the encoder to end")


@pytest.mark.parametrize(
    ("keys", "variable", "host", "warnings"),
    [
        (None, None, "127.0.0.1", []),
        (None, "", "127.0.0.1", ["F5SERVE_API_KEYS is set but empty"]),
        (None, None, "0.0.0.0", ["The gateway has no API keys"]),
        ("secret", "", "0.0.0.0", []),
    ],
)
def test_a_gateway_that_is_open_by_mistake_says_so(monkeypatch, caplog, keys, variable, host, warnings):
    if variable is not None:
        monkeypatch.setenv("F5SERVE_API_KEYS", variable)
    warn_if_open(Config(keys=Keys(keys)), host)
    assert [message.partition(",")[0] for message in caplog.messages] == warnings


@pytest.mark.slow
def test_past_the_grace_a_stream_is_broken_off_and_an_unanswered_request_is_told_why(triton, tmp_path):
    triton.before = lambda call: (chunk_index(call) or call.text == "Held.") and call.ended.wait()
    with (
        gateway_process(triton.address, tmp_path, "--grace=0.1") as gateway,
        connect(gateway.url) as http,
        streaming(http, SEVERAL_CHUNKS) as response,
        ThreadPoolExecutor(1) as pool,
    ):
        unanswered = pool.submit(speak, http, "Held.")
        wait_for(lambda: any(call.text == "Held." for call in triton.calls), "the second request")
        gateway.process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx2.RemoteProtocolError):
            response.read()
        assert "stopped before the request had finished" in refusal(unanswered.result(), 503)
        assert gateway.process.wait(60) == 0 and "Traceback" not in gateway.log.read_text()


def test_a_wrong_setting_stops_the_gateway_with_its_cause(f5serve, http, triton, tmp_path):
    def refusal(*flags):
        return f5serve("gateway", "--triton", triton.address, "--port", http.base_url.port, *flags, status=1)

    assert f"cannot listen on 127.0.0.1:{http.base_url.port}" in refusal()
    assert "NAME=HOST:PORT" in refusal("--route", "german")
    assert "max_concurrent" in refusal("--max-concurrent", 0)
    assert "cannot read" in refusal("--api-keys-file", tmp_path / "missing")
    assert "log_level must be one of debug" in refusal("--log-level", "loud")
    assert "SCHEME://HOST" in refusal("--allow-origin", "example.com")
    assert "none was given" in refusal("--api-keys", " ")


def test_a_child_gateway_reads_from_its_variables_what_its_parent_was_given(monkeypatch, tmp_path):
    def values(config):
        return vars(config) | {"keys": config.keys.names()}

    parent = GatewayFlags(
        declared=Config(voices_dir=tmp_path, metrics_key="scraper", max_voices=0, grace=1.5),
        routes=["de = a:1, b:2", "fi=c:3"],
        api_keys="ann:one, bob:two",
        allow_origin=["https://a.example", "https://b.example"],
    )
    started = []
    monkeypatch.setattr("f5serve.gateway.run.run", lambda config, *_: started.append(config))
    assert CliRunner().invoke(app, ["gateway"], env=parent.variables()).exit_code == 0
    assert values(*started) == values(parent.config(Config.triton)) | {"routes": {"de": "a:1,b:2", "fi": "c:3"}}


def test_voices_are_added_changed_bound_and_deleted(f5serve, tmp_path):
    (tmp_path / "words.txt").write_bytes(f"{WORDS.replace('. ', '.' + chr(13) + chr(10))}\r\n".encode("utf-16"))
    id = f5serve("voices", "add", "Me too", JOHN, "--transcript-file", tmp_path / "words.txt", "--steps", 7).split()[0]
    f5serve("voices", "replace", "Me too", LINDA, "--transcript", WORDS, "--speed", 1.5)
    f5serve("voices", "bind", "alloy", id)
    assert f5serve("voices", "list").splitlines()[0].split() == [id, "4.5", "s", "Me", "too", "[alloy]"]
    shown = json.loads(f5serve("voices", "show", "alloy", "-o", tmp_path / "clip.wav"))
    assert (shown["id"], shown["transcript"], shown["options"]) == (id, WORDS, {"steps": 7, "speed": 1.5})
    assert soundfile.info(tmp_path / "clip.wav").frames == soundfile.info(LINDA).frames
    f5serve("voices", "unbind", "alloy")
    assert json.loads(f5serve("voices", "show", "alloy"))["name"] == "john"
    f5serve("voices", "delete", "Me too")
    assert [line.split()[0] for line in f5serve("voices", "list").splitlines()] == ["john", "ljspeech"]


def test_a_running_gateway_sees_a_voice_added_for_one_of_its_keys(f5serve, start, triton):
    http = start(triton.address, keys=Keys("ann:one, bob:two"))
    f5serve("voices", "add", "mine", JOHN, "--transcript", WORDS, "--key-name", "ann")
    statuses = [http.get(f"{VOICES}/mine", headers={"Authorization": f"Bearer {key}"}) for key in ("one", "two")]
    assert [each.status_code for each in statuses] == [200, 404]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add", "mine", "missing.wav", "--transcript", WORDS], "Cannot read missing.wav"),
        (["add", "mine", JOHN, "--transcript", WORDS, "--speed", 9], "0.25 to 4"),
        (["add", "mine", JOHN, "--transcript", WORDS, "--transcript-file", JOHN], "not both"),
        (["add", "mine"], "Give the clip"),
        (["replace", "mine", "--steps", 8], "No voice"),
        (["delete", "john"], "shared"),
    ],
)
def test_a_wrong_voices_command_says_why(f5serve, arguments, message):
    assert message in f5serve("voices", *arguments, status=1)
